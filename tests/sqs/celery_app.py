"""An ordinary Celery application. Each task notes its run in the file `runs`."""

import os
import signal
import time
from pathlib import Path

from celery import Celery

app = Celery(broker=os.environ["BROKER_URL"])
app.conf.task_acks_late = True
app.conf.broker_transport_options = {"visibility_timeout": 4, "wait_time_seconds": 1, "polling_interval": 0.05}


def note(text):
    with Path("runs").open("a") as runs:
        print(text, file=runs)


@app.task
def add(a, b):
    note(f"sum {a + b}")


@app.task(bind=True)
def flaky(self):
    if not self.request.retries:
        raise self.retry(countdown=0)
    note("retried")


@app.task
def later(due):
    note("on time" if time.time() >= due else "early")


@app.task
def fatal():
    if not Path("killed").exists():
        Path("killed").touch()
        os.killpg(0, signal.SIGKILL)  # the worker leads a process group of its own
    note("survived")
