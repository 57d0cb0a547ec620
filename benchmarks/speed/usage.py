"""The CPU time and the memory that workers and brokers use."""

import psutil

from celery_conform.servers import Server


def process_tree(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def server_process(server: Server) -> psutil.Process:
    listening = (each for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN)
    return psutil.Process(
        next(each.pid for each in listening if each.laddr and each.laddr.port == server.port)
    )


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def memory_mib(processes: list[psutil.Process]) -> float:
    """The PSS, which counts a page that the processes share only once."""
    return sum(process.memory_full_info().pss for process in processes) / 2**20
