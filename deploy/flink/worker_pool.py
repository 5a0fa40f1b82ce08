"""Starts a Python worker for each task manager that asks. Beam's own pool does the same, but on every interface."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from apache_beam.portability.api import beam_fn_api_pb2_grpc
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer


def main(port: int) -> None:
    """Serve on loopback until SIGTERM."""
    server = grpc.server(ThreadPoolExecutor(4))
    pool = BeamFnExternalWorkerPoolServicer(use_process=True)
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(pool, server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    signal.pause()


if __name__ == "__main__":
    main(int(sys.argv[1]))
