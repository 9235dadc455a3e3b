"""The blocking, trio and asyncio clients behind one blocking front, so that one suite tests all.

An async client lives on an event loop in a thread of its own. Each call is a task there, so
calls from several threads of a test are several tasks that share the client.
"""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future

import trio

import rml
import rml.asyncio
import rml.trio

CUT_SHORT = object()


class Blocking:
    connect = staticmethod(rml.connect)
    wait_any = staticmethod(rml.wait_any)
    wait_all = staticmethod(rml.wait_all)

    def cut_short(self, seconds, call, *arguments):
        """The call's result, or CUT_SHORT if it is stopped after that long."""
        try:
            return call(*arguments, timeout=seconds)
        except rml.Timeout:
            return CUT_SHORT

    def stop(self):
        pass


class _Proxy:
    def __init__(self, face, target):
        self.face, self.target = face, target

    def __getattr__(self, name):
        value = getattr(self.target, name)
        wraps = callable(value) or isinstance(value, self.face.also_driven)
        return _Proxy(self.face, value) if wraps else value

    def __call__(self, *arguments, **keywords):
        return self.face.call(self.target, *arguments, **keywords)

    def __enter__(self):
        return self.face.call(self.target.__aenter__)

    def __exit__(self, *error):
        return self.face.call(self.target.__aexit__, *error)

    def __iter__(self):
        return self

    def __next__(self):
        return self.face.call(anext, self.target)


class _OnALoop:
    also_driven = ()  # further kinds of results that get a blocking front

    def __init__(self):
        self.started = Future()
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()
        self.handle, self.stopping = self.started.result()

    def call(self, function, *arguments, **keywords):
        async def task():
            result = function(*arguments, **keywords)
            waits = inspect.isawaitable(result) and not isinstance(result, self.module.Request)
            return await result if waits else result

        result, module = self.run(task), self.module
        lives_on_loop = (
            module.Call
            | module.Client
            | module.Channel
            | module.Request
            | module.Conduit
            | module.Subscription
            | AsyncIterator
        )
        lives_on_loop = lives_on_loop, self.also_driven
        if isinstance(result, list):
            return [
                _Proxy(self, each) if isinstance(each, lives_on_loop) else each for each in result
            ]
        return _Proxy(self, result) if isinstance(result, lives_on_loop) else result

    def connect(self, *arguments, **keywords):
        return self.call(self.module.connect, *arguments, **keywords)

    def wait_any(self, requests, **keywords):
        first = self.call(rml.wait_any, [each.target for each in requests], **keywords)
        return next(each for each in requests if each.target is first.target)

    def wait_all(self, requests, **keywords):
        return self.call(rml.wait_all, [each.target for each in requests], **keywords)

    def cut_short(self, seconds, call, *arguments):
        return self.call(self.cancel_after, seconds, call.target, *arguments)

    def stop(self):
        self.call(self.stopping.set)
        self.thread.join()


class Trio(_OnALoop):
    module = rml.trio

    def serve(self):
        async def main():
            stopping = trio.Event()
            self.started.set_result((trio.lowlevel.current_trio_token(), stopping))
            await stopping.wait()

        trio.run(main)

    def run(self, task):
        return trio.from_thread.run(task, trio_token=self.handle)

    async def cancel_after(self, seconds, call, *arguments):
        with trio.move_on_after(seconds):
            return await call(*arguments)
        return CUT_SHORT


class Asyncio(_OnALoop):
    module = rml.asyncio

    def serve(self):
        async def main():
            stopping = asyncio.Event()
            self.started.set_result((asyncio.get_running_loop(), stopping))
            await stopping.wait()

        asyncio.run(main())

    def run(self, task):
        return asyncio.run_coroutine_threadsafe(task(), self.handle).result()

    async def cancel_after(self, seconds, call, *arguments):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await call(*arguments)
        return CUT_SHORT


FACES = {"blocking": Blocking, "trio": Trio, "asyncio": Asyncio}


def in_background(call, *arguments, **keywords):
    """A future of the call, which runs in a thread that cannot hold up the end of the tests."""
    future = Future()

    def run():
        try:
            future.set_result(call(*arguments, **keywords))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
