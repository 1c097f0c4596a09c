"""Start Python SDK workers on request from the task managers on this machine: python workers.py PORT

Beam's worker pool runs any code that it receives, and listens on every interface. This one is bound to loopback.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.portability.api import beam_fn_api_pb2_grpc as api
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer


class SharedWorkerPool(BeamFnExternalWorkerPoolServicer):
    def StopWorker(self, *_: object) -> object:
        """Ignore the request. Task managers use the same worker ids, so one would stop another's worker.

        A worker exits by itself when its control connection closes.
        """
        return beam_fn_api_pb2.StopWorkerResponse()


server = grpc.server(ThreadPoolExecutor())
api.add_BeamFnExternalWorkerPoolServicer_to_server(SharedWorkerPool(use_process=True), server)
server.add_insecure_port(f"127.0.0.1:{int(sys.argv[1])}")
server.start()
server.wait_for_termination()
