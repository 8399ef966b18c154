// Talking to the server: the token, calls, and the stream of events.

const NO_TOKEN = "This page has no valid token. Open the address that peterlite serve printed.";
const NO_SERVER = "The server is not answering. Trying again…";

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
const signed = (token = localStorage.token ?? "") => ({ Authorization: `Bearer ${token}` });

// The token comes in the fragment, which no server sees. It is kept for this origin's other tabs,
// unless it is an old one, from a bookmark, say.
const given = location.hash.slice(1);
history.replaceState(null, "", "/");
addEventListener("hashchange", () => location.reload());
if (given && (await fetch("/v1/slots", { headers: signed(given) })).ok) localStorage.token = given;

// A whole number that JavaScript would round, such as an id in a call, keeps its digits.
const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
const parsed = (json) => JSON.parse(json, (_, value, found) => (found && isRounded(value) ? JSON.rawJSON(found.source) : value));

async function post(path, input) {
  const response = await fetch(path, { method: "POST", headers: signed(), body: JSON.stringify(input) })
    .catch(() => Promise.reject(new Error(NO_SERVER)));
  if (response.status === 401) throw new Error(NO_TOKEN);
  const body = parsed(await response.text());
  if (body.error) throw new Error(body.error.message);
  return body.result;
}

export const call = (slot, method, input = {}) => post(`/v1/call/${slot}/${method}`, input);

// The only markup that the page may parse is what the server's renderer has made.
const renderer = globalThis.trustedTypes?.createPolicy("renderer", { createHTML: (html) => html });

export async function rendered(source) {
  const html = await post("/v1/render", source);
  return renderer?.createHTML(html) ?? html;
}

// A browser opens at most six connections to a server, so one tab listens and tells the others.
export function listen(hear) {
  const tabs = new BroadcastChannel("events");
  tabs.onmessage = ({ data }) => hear(parsed(data));
  hear({ type: "ready" });
  navigator.locks.request("events", async () => {
    const tell = (json) => {
      tabs.postMessage(json);
      hear(parsed(json));
    };
    for (;;) {
      tell(JSON.stringify({ type: "offline", reason: await readEvents(tell) }));
      await pause(1000);
    }
  });
}

// Passes on events until the stream ends, and returns why it did.
async function readEvents(tell) {
  try {
    const response = await fetch("/v1/events", { headers: signed() });
    if (response.status === 401) return NO_TOKEN;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", piece; !(piece = await reader.read()).done; ) {
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop();
      for (const line of lines) if (line.startsWith("data: ")) tell(line.slice(6));
    }
  } catch (error) {
    if (!(error instanceof TypeError)) console.error(error); // a TypeError is the network's
  }
  return NO_SERVER;
}
