"""A web service that answers each shop's questions about its own rows of a table.

    pip install fastapi uvicorn
    python service.py sales.csv tokens.json
    curl -N localhost:8000/conversations/first -H "Authorization: Bearer TOKEN" \\
        --json '{"question": "What sold best?"}'

sales.csv has a column `shop`, and tokens.json maps each token to a shop. The model's code runs in
the sandbox, and conversations are kept in SQLite. The response is one JSON object a line: `text` is
a piece of a reply, `new_reply` replaces the pieces so far, and the last has `answer` or `error`.
"""

import asyncio
import csv
import json
import logging
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from peterlite import PeterError, Session, peter

BUDGET = {"steps": 10, "seconds": 120}  # of one question


def create_app(table, shops, database="conversations.db", model=None, at_once=8):
    """Serve `table`, a list of rows, to the holders of the tokens in `shops`."""
    app, room, busy = FastAPI(), asyncio.Semaphore(at_once), set()
    options = {"model": model, "sandbox": True, "budget": BUDGET, "tools": "minimal"}

    def sql(statement, *values):
        with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
            return connection.execute(statement, values).fetchone()

    sql("CREATE TABLE IF NOT EXISTS conversations (shop, name, text, PRIMARY KEY (shop, name))")

    async def shop_of(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
        if bearer.credentials not in shops:
            raise HTTPException(401, "Unknown token.")
        return shops[bearer.credentials]

    def begin(shop, name, question):
        """Open the turn. The sandbox gets only this shop's rows, so no prompt can reach others."""
        sales = [row for row in table if row["shop"] == shop]
        if kept := sql("SELECT text FROM conversations WHERE shop = ? AND name = ?", shop, name):
            return Session.loads(kept[0], **options).ask(question, sales, run=False)
        return peter(question, sales, run=False, **options)

    def keep(shop, name, session):
        sql("REPLACE INTO conversations VALUES (?, ?, ?)", shop, name, session.dumps())

    async def answer(shop, name, question):
        if (shop, name) in busy:
            yield line(error="This conversation is still answering another question.")
            return
        busy.add((shop, name))
        try:
            async with room:
                session = await asyncio.to_thread(begin, shop, name, question)
                async for event in session.events():  # a client that leaves cancels the run
                    if event.type == "text":
                        yield line(text=event.text)
                    elif event.type in ("request", "retry"):
                        yield line(new_reply=True)
                await asyncio.to_thread(keep, shop, name, session)
            if session.reason:  # such as a reply that was cut off, or a number that was made up
                logging.warning("An answer was withheld. %s", session.reason)
                yield line(error="There is no reliable answer.", unverified=session.unverified)
            else:
                yield line(answer=session.text)
        except PeterError:  # its text is for you, and not for a stranger
            logging.exception("A question failed.")
            yield line(error="The question could not be answered.")
        finally:
            busy.remove((shop, name))

    @app.post("/conversations/{name}")
    async def ask(
        name: str,
        question: Annotated[str, Body(embed=True, pattern=r"\S", max_length=2000)],
        shop: Annotated[str, Depends(shop_of)],
    ):
        return StreamingResponse(answer(shop, name, question), media_type="application/x-ndjson")

    return app


def line(**fields):
    return json.dumps(fields) + "\n"


if __name__ == "__main__":
    with open(sys.argv[1], newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    uvicorn.run(create_app(rows, json.loads(Path(sys.argv[2]).read_bytes())))
