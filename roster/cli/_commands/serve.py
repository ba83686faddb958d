"""``roster serve``."""

from __future__ import annotations

import argparse
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from ..._base.text import decode
from ...config import load_config
from ...config._internal import store_url
from ...events import FeedError
from ...web import create_app
from ...web._internal import is_loopback, require
from .._usage import UsageError, add_config_argument

LARGEST_TOKEN = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("--store", metavar="URL", help="watch this store, whatever roster.toml says")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=_port, default=8765, help="0 picks a free one (default: %(default)s)")
    parser.add_argument(
        "--token-file",
        metavar="FILE",
        type=Path,
        help="the token for pause and resume, and beyond loopback for everything (default: $ROSTER_TOKEN)",
    )
    parser.add_argument(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="a name that clients reach this server by, such as ops.example.com; repeatable",
    )


def run(args: argparse.Namespace) -> int:
    require("starlette", "prometheus_client", "uvicorn")
    token = _token(args.token_file)
    local = is_loopback(args.host)
    if token is None and (not local or args.allow_host):
        raise UsageError("serving beyond loopback needs a token: set ROSTER_TOKEN, or give --token-file")
    # Stopping a server is its ordinary end.
    try:
        with suppress(KeyboardInterrupt):
            anyio.run(_serve, args, token, local)
    except FeedError as error:
        raise UsageError(str(error)) from None
    return 0


async def _serve(args: argparse.Namespace, token: str | None, local: bool) -> None:
    import uvicorn

    config = load_config(args.config, dry=True)
    store = store_url(args.store or config.store)
    # On a shared roster the workers list the executors, and a stale file here could lower their slots.
    executors = config.executors if store.startswith("sqlite:") else []
    async with config.open(executors=executors, store=store, start=False) as roster:
        hosts = [*args.allow_host, *([] if local or ":" in args.host or not args.host else [args.host])]
        app = create_app(roster, token=token, token_for="remote" if local else "everything", hosts=hosts)
        settings = uvicorn.Config(
            app, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=2
        )
        with _listen(args.host, args.port) as listener:
            _announce(listener, token, is_blind=store.startswith("sqlite:") and not config.feed)
            await uvicorn.Server(settings).serve([listener])


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f'"{text}" is not a port from 0 to 65535')
    return int(text)


def _token(file: Path | None) -> str | None:
    if file is None:
        return os.environ.get("ROSTER_TOKEN", "").strip() or None
    with file.open("rb") as stream:
        data = stream.read(LARGEST_TOKEN + 1)
    token = decode(data).strip()
    if len(data) > LARGEST_TOKEN or len(token.split()) != 1:
        raise UsageError(f"{file} must hold the token alone, in at most {LARGEST_TOKEN} bytes")
    return token


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise UsageError(f"cannot listen on {host} port {port}: {cause}") from None


def _announce(listener: socket.socket, token: str | None, *, is_blind: bool) -> None:
    host, port = listener.getsockname()[:2]
    print(f"roster is on http://{f'[{host}]' if ':' in host else host}:{port}/", file=sys.stderr)
    if token is None:
        print("Pause and resume are off: set ROSTER_TOKEN to turn them on.", file=sys.stderr)
    if is_blind:
        print("To see leases and calls too, use a feed or a Valkey store.", file=sys.stderr)
