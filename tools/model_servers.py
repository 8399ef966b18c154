"""Install and run real llama.cpp and Ollama servers on a small real model.

    python tools/model_servers.py FOLDER COMMAND...

installs into FOLDER what is missing, starts both servers on loopback, runs COMMAND with their
addresses in LIVE_LLAMACPP_URL and LIVE_OLLAMA_URL, and stops them. It needs micromamba.
"""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MODEL_FILES = [
    *("config.json", "generation_config.json", "special_tokens_map.json"),
    *("tokenizer.json", "tokenizer_config.json", "model.safetensors"),
]
WINDOW = 4096
# One environment each: in a shared one, Ollama loads llama.cpp's libraries and crashes.
PACKAGES = {"ollama": "ollama", "llama.cpp": "llama-server"}

# The model's own template knows no tools. These two add them, one for each server.
OLLAMA_TEMPLATE = """\
{{- range $i, $m := .Messages }}\
<|im_start|>{{ if eq .Role "tool" }}user{{ else }}{{ .Role }}{{ end }}
{{ .Content }}
{{- if and (eq $i 0) $.Tools }}
Tools: {{ json $.Tools }}{{ end }}
{{- if .ToolCalls }}<tool_call>{{ range .ToolCalls }}\
{"name": "{{ .Function.Name }}", "arguments": {{ json .Function.Arguments }}}\
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
LLAMACPP_TEMPLATE = """\
{% for m in messages %}<|im_start|>{{ 'user' if m.role == 'tool' else m.role }}
{{ m.content or '' }}{% if loop.first and tools %}{{ '\\nTools: ' }}{{ tools | tojson }}{% endif %}\
{% for c in m.tool_calls or [] %}<tool_call>\
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
PLAIN_TEMPLATE = """\
{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


class Servers:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        programs = [str(folder / package / "bin") for package in PACKAGES]
        self.ollama_port, self.llamacpp_port = _free_port(), _free_port()
        # The servers get nothing of the user's: no keys, no proxy, no home.
        self.environment = {
            "PATH": os.pathsep.join([*programs, os.defpath]),
            "HOME": str(folder / "home"),
            "OLLAMA_HOST": f"127.0.0.1:{self.ollama_port}",
            "OLLAMA_NO_CLOUD": "1",
        }

    def install(self) -> None:
        from huggingface_hub import hf_hub_download

        (self.folder / "home").mkdir(parents=True, exist_ok=True)
        for package, program in PACKAGES.items():
            if not (self.folder / package / "bin" / program).exists():
                micromamba = shutil.which("micromamba") or sys.exit("Install micromamba first.")
                create = [micromamba, "create", "-y", "-q", "-p", str(self.folder / package)]
                subprocess.run([*create, "-c", "conda-forge", f"{package}=*=cpu*"], check=True)
        if not (self.folder / "weights" / "model.safetensors").exists():
            for name in MODEL_FILES:
                hf_hub_download(MODEL, name, local_dir=self.folder / "weights")

    @contextlib.contextmanager
    def running(self) -> Iterator[dict[str, str]]:
        with self._serving(["ollama", "serve"], self.ollama_port, "/api/version") as ollama:
            self._import_model()
            (self.folder / "tools.jinja").write_text(LLAMACPP_TEMPLATE)
            command = ["llama-server", "-m", "smol.gguf", "--alias", "smol", "--offline"]
            command += ["--host", "127.0.0.1", "--port", str(self.llamacpp_port), "-np", "1"]
            command += ["-c", str(WINDOW), "--jinja", "--chat-template-file", "tools.jinja"]
            # Ollama's conversion leaves the tokenizer unnamed, and the default splits JSON badly.
            command += ["--override-kv", "tokenizer.ggml.pre=str:smollm"]
            with self._serving(command, self.llamacpp_port, "/health") as llamacpp:
                yield {"LIVE_OLLAMA_URL": ollama, "LIVE_LLAMACPP_URL": llamacpp}

    def _import_model(self) -> None:
        """`smol` takes tools and `smol-plain` refuses them. llama.cpp gets Ollama's conversion."""
        if not (self.folder / "smol.gguf").exists():
            self._create("base", "FROM ./weights")
            recipe = self._run("ollama", "show", "base", "--modelfile")
            converted = re.findall(r"^FROM (.+)", recipe, re.MULTILINE)[0]
            self._run("llama-quantize", converted, "draft.gguf", "Q8_0")
            (self.folder / "draft.gguf").rename(self.folder / "smol.gguf")
        settings = f"FROM base\nPARAMETER num_ctx {WINDOW}\nPARAMETER repeat_penalty 1\n"
        self._create("smol", f'{settings}TEMPLATE """{OLLAMA_TEMPLATE}"""')
        self._create("smol-plain", f'{settings}TEMPLATE """{PLAIN_TEMPLATE}"""')

    def _create(self, name: str, recipe: str) -> None:
        (self.folder / "Modelfile").write_text(recipe)
        self._run("ollama", "create", name, "-f", "Modelfile")

    def _run(self, *command: str) -> str:
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, errors="replace"
        )
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
        return done.stdout

    @contextlib.contextmanager
    def _serving(self, command: list[str], port: int, probe: str) -> Iterator[str]:
        url, log_path = f"http://127.0.0.1:{port}", self.folder / f"{command[0]}.log"
        with open(log_path, "w") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )
        try:
            deadline = time.monotonic() + 120
            while not _answers(url + probe):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{command[0]} did not start; see {log_path}")
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()
            process.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _answers(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(url, timeout=5).close()
    except OSError:
        return False
    return True


def main() -> int:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    servers = Servers(Path(sys.argv[1]).resolve())
    servers.install()
    with servers.running() as addresses:
        return subprocess.run(sys.argv[2:], env={**os.environ, **addresses}).returncode


if __name__ == "__main__":
    sys.exit(main())
