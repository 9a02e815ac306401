"""gRPC with raw bytes: `serve PORT`, `unary PORT` or `stream PORT`. A client prints its count and rate."""

import importlib
import itertools
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

# The package has no type information.
grpc = importlib.import_module("grpc")

SECONDS, WARM_UP = 1.5, 100
REQUEST, CHUNK = bytes(64), bytes(256 << 10)


def serve(address: str) -> None:
    methods = {
        "Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
        "Download": grpc.unary_stream_rpc_method_handler(lambda *_: itertools.repeat(CHUNK)),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("Bench", methods)])
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


def time_replies(replies: Iterator[bytes]) -> None:
    for _ in range(WARM_UP):
        next(replies)
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        next(replies)
        count += 1
    print("replies", WARM_UP + count, "rate", count / elapsed)


def main(mode: str, address: str) -> None:
    if mode == "serve":
        return serve(address)
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        if mode == "unary":
            time_replies(map(channel.unary_unary("/Bench/Echo"), itertools.repeat(REQUEST)))
        else:
            time_replies(channel.unary_stream("/Bench/Download")(REQUEST))


main(sys.argv[1], f"127.0.0.1:{sys.argv[2]}")
