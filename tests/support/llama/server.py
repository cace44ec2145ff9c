"""Installs and runs llama.cpp's server with a small model, keeping both in .services/."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
CONTEXT_TOKENS = 2048
SERVICES = Path(__file__).parents[3] / ".services"


class Unavailable(Exception):
    """The server or its model cannot be had on this machine."""


def find_server():
    installed = SERVICES / "llama.cpp" / "bin" / "llama-server"
    if installed.exists():
        return installed
    if found := shutil.which("llama-server"):
        return found
    if not shutil.which("micromamba"):
        raise Unavailable("neither llama-server nor micromamba, to install it, is on the PATH")
    command = ["micromamba", "create", "-y", "-p", installed.parents[1], "-c", "conda-forge"]
    done = subprocess.run([*command, "llama.cpp=*=cpu*"], capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"micromamba could not install llama.cpp: {done.stderr[-500:]}")
    return installed


def find_model():
    target = SERVICES / f"{MODEL.partition('/')[2]}.gguf"
    if target.exists():
        return target
    SERVICES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SERVICES) as name:
        folder = Path(name)
        try:
            from huggingface_hub import hf_hub_download

            from tests.support.llama.to_gguf import convert

            for file in ("config.json", "tokenizer.json", "model.safetensors"):
                hf_hub_download(MODEL, file, local_dir=folder)
        except Exception as error:
            raise Unavailable(f"could not fetch {MODEL}: {error}") from error
        convert(folder, folder / "model.gguf")
        os.replace(folder / "model.gguf", target)
    return target


@contextmanager
def llama_server(log):
    """Run the server, with its output in the file `log`, and yield its base URL."""
    command = [find_server(), "-m", find_model(), "-c", CONTEXT_TOKENS, "-np", 1, "-t", 1]
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command += ["--host", "127.0.0.1", "--port", port, "--offline", "--no-webui", "--jinja"]
    command += ["--chat-template-file", Path(__file__).with_name("tools.jinja")]
    with (
        log.open("wb") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process,
    ):
        try:
            while not _is_ready(port):
                if process.poll() is not None:
                    raise Unavailable(f"llama-server ended: {log.read_text()[-1000:]}")
                time.sleep(0.1)  # it announces itself in no other way
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _is_ready(port):
    try:
        return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False
