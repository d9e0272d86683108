"""Feeds a running program's infeed and drains its outfeed through the JSON API.

    thunkscope web dump --infeed api --outfeed api --repeat 1
    python feed_over_http.py ADDRESS batches.npz > results.jsonl

ADDRESS is the URL that the first command prints. The file holds leaf0, leaf1, ..., each stacked over
transfers on axis 0. Each transfer of the outfeed is printed as a line of JSON.
"""

import argparse
import io
import json
import sys
from http import HTTPStatus
from threading import Thread
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np

# A proxy named in the environment must not see the token.
OPENER = build_opener(ProxyHandler({}))


class RequestError(OSError):
    """An error response from the server, with its message."""


def post_request(url: str, body: bytes = b"") -> bytes:
    """Posts `body` to `url`, retrying on 503 until the queue accepts or yields a transfer."""
    while True:
        try:
            with OPENER.open(url, body) as response:
                return bytes(response.read())
        except HTTPError as error:
            if error.code != HTTPStatus.SERVICE_UNAVAILABLE:
                raise RequestError(error.read().decode().strip()) from None


def send_infeed(address: str, path: str) -> None:
    leaves = dict(np.load(path))
    for rows in zip(*leaves.values(), strict=True):
        transfer = io.BytesIO()
        np.savez(transfer, **dict(zip(leaves, rows, strict=True)))
        post_request(f"{address}api/infeed", transfer.getvalue())


def drain_outfeed(address: str) -> None:
    try:
        while True:
            leaves = np.load(io.BytesIO(post_request(f"{address}api/outfeed")))
            print(json.dumps({name: leaf.tolist() for name, leaf in leaves.items()}), flush=True)
    except OSError as error:
        print(f"no more outfeed: {error}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("address", help="the URL that `thunkscope web` printed")
    parser.add_argument("infeed", help="an .npz file")
    args = parser.parse_args()

    # Drain concurrently: a full outfeed blocks the program, which then blocks the infeed.
    outfeed_thread = Thread(target=drain_outfeed, args=[args.address], daemon=True)
    outfeed_thread.start()
    try:
        send_infeed(args.address, args.infeed)
    except OSError as error:
        sys.exit(f"cannot feed: {error}")
    outfeed_thread.join()


if __name__ == "__main__":
    main()
