"""The service that `faults` torments: customers who pay, through a real model client.

It uses only the public API. It writes to a log what its customers and its tools see, and takes its
orders, the faults that must happen inside it, from a pipe.
"""

import _thread
import contextlib
import itertools
import json
import logging
import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler
from random import Random

from lash_drivers import Agent, tool
from lash_drivers.models import OpenAIChat
from lash_drivers.stores import PostgresStore, SqliteStore
from lash_drivers.testing import Driver
from lash_py import LashError, StoreError

CUSTOMERS = 3
STORE_TIMEOUT = 1.0
FAULT_SECONDS = 0.4


class Unprintable(Exception):
    def __str__(self):
        raise ValueError("no words")

    __repr__ = __str__


class Strange(BaseException):
    pass


ODD = {each.__name__: each for each in (Unprintable, Strange, SystemExit, GeneratorExit)}


class Cashier(BaseHTTPRequestHandler):
    """The model. To `TICKET TOOL TRICK PARTS` it calls the tool, and then repeats the results."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *_):
        pass

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        at = max(i for i, each in enumerate(messages) if str(each["content"]).startswith("ticket-"))
        ticket, name, trick, parts = messages[at]["content"].split()[:4]
        if results := [each["content"] for each in messages[at:] if each["role"] == "tool"]:
            delta, reason = {"content": f"{ticket}: {', '.join(results)}"}, "stop"
        else:
            orders = [{"order": f"{ticket}/{n}", "trick": trick} for n in range(int(parts))]
            functions = [{"name": name, "arguments": json.dumps(each)} for each in orders]
            calls = [
                {"index": n, "id": f"{ticket}-{n}", "type": "function", "function": function}
                for n, function in enumerate(functions)
            ]
            delta, reason = {"tool_calls": calls}, "tool_calls"
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Shop:
    def __init__(self, folder, target, model_url, driver, seed):
        self.folder, self.driver, self.random = folder, driver, Random(seed)
        self.fd = os.open(folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.numbers, self.name = itertools.count(), str(seed)
        self.closing = False
        if target.startswith("postgresql:"):
            self.store = PostgresStore(target, timeout=STORE_TIMEOUT, lease_seconds=2)
        else:
            self.store = SqliteStore(target, timeout=STORE_TIMEOUT)

        @tool
        def pay(order: str, trick: str) -> str:
            """Pay for an order."""
            time.sleep(0.02)
            return self.pay(order, trick)

        @tool
        async def pay_async(order: str, trick: str) -> str:
            """Pay for an order."""
            return self.pay(order, trick)

        self.agent = Agent(OpenAIChat("m", base_url=model_url, api_key="x"), tools=[pay, pay_async])
        self.runtime = Driver(driver).runtime(self.agent, store=self.store)

    def log(self, *words):
        os.write(self.fd, json.dumps([self.name, *words]).encode() + b"\n")

    def pay(self, order, trick):
        self.log("paid", order)
        if trick in ODD:
            raise ODD[trick]
        if trick == "search":
            for path in self.folder.glob("store.db*"):
                with contextlib.suppress(FileNotFoundError):
                    path.read_bytes()
        return f"receipt {order}"

    def serve(self, customer, trick="none", parts=None):
        """See one ticket through. As a user would, send it again while the store is away."""
        number = next(self.numbers)
        ticket, name = f"ticket-{self.name}-{number}", f"{self.name}-{customer}-{number // 12}"
        parts = parts or self.random.randint(1, 2)
        how = "pay" if parts > 2 else self.random.choice(["pay", "pay_async"])
        prompt = f"{ticket} {how} {trick} {parts}"
        self.log("began", ticket, name, trick, parts)
        while True:
            try:
                session = self.runtime.session(name)
                session.send(prompt, key=ticket)
                self.log("accepted", ticket)
                return self.log("ended", ticket, session.run(prompt, key=ticket).text)
            except Exception as error:
                if self.closing and isinstance(error, LashError | RuntimeError):
                    return None
                if not isinstance(error, StoreError):
                    return self.log("ended", ticket, f"{ticket}: {error!r}")
                time.sleep(0.05)

    def keep_serving(self, customer):
        while not self.closing:
            self.serve(customer)

    def terminate(self, *_):
        self.closing = True
        self.log("closing")
        if self.driver == "sync":
            self.leave()
        else:  # the handler may have interrupted a call to the loop, which holds trio's own lock
            _thread.start_new_thread(self.leave, ())

    def leave(self):
        self.runtime.close()
        os._exit(0)

    def fork(self):
        name = f"{self.name}.{next(self.numbers)}"
        if child := os.fork():
            self.serve(0)
            if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                raise SystemExit(f"a child ended with {code}")
            return
        try:
            self.name = name
            if self.driver != "sync":  # its event loop was the parent's
                self.runtime = Driver(self.driver).runtime(self.agent, store=self.store)
            for _ in range(3):
                self.serve(0)
            self.runtime.close()
            os._exit(0)
        finally:
            os._exit(1)

    def threads(self):
        start, until = threading.Thread.start, time.monotonic() + FAULT_SECONDS

        def refuse(thread):
            if time.monotonic() < until:
                raise RuntimeError("can't start new thread")
            start(thread)

        threading.Thread.start = refuse
        self.serve(0, parts=16)
        threading.Thread.start = start

    def exception(self):
        self.serve(0, self.random.choice(list(ODD)))

    def search(self):
        self.serve(0, "search")


def trade(orders, *settings):
    """Serve until killed. The main thread is a customer too, so signals land in the runtime."""
    os.setpgid(0, 0)
    logging.disable(logging.CRITICAL)
    shop = Shop(*settings)
    signal.signal(signal.SIGTERM, shop.terminate)
    shop.runtime.resume_abandoned()
    for customer in range(1, CUSTOMERS):
        threading.Thread(target=shop.keep_serving, args=(customer,), daemon=True).start()
    while not shop.closing:
        shop.serve(0)
        if orders.poll():
            if order := orders.recv():
                getattr(shop, order)()
            orders.send("done")
    threading.Event().wait()  # for `leave`


def finish(orders, *settings):
    """Carry on what the others left, until no session has work."""
    os.setpgid(0, 0)
    logging.disable(logging.CRITICAL)
    shop = Shop(*settings)
    while shop.runtime.sessions(status="working"):
        shop.runtime.resume_abandoned()
        time.sleep(0.05)
    shop.runtime.close()
