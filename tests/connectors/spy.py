"""Stands between a connector and its store, to watch the calls and to delay the saves."""


class Spy:
    """It logs the calls, and starts each save only after `delay` polls."""

    def __init__(self, store, log):
        self.store, self.log = store, log

    def __getattr__(self, name):
        def call(*arguments, **options):
            self.log.calls.append((name, *arguments))
            return getattr(self.store, name)(*arguments, **options)

        return call

    def with_block_size(self, size):
        return Spy(self.store.with_block_size(size), self.log)

    def save(self, space, keys, layout, blocks, **options):
        self.log.saved += [(space, key) for key in keys]
        return LateSave(self.store, (space, keys, layout, blocks), options, self.log.delay)

    def load(self, *arguments):
        self.log.before_load(*arguments)
        return self.store.load(*arguments)


class LateSave:
    seconds = property(lambda self: self.polls / 1000)

    def __init__(self, store, arguments, options, delay):
        self.start = lambda: store.save(*arguments, **options)
        self.delay, self.polls, self.ended = delay, 0, False
        self.statuses, self.failed, self.bytes = [], arguments[3], 0

    def done(self):
        self.polls += 1
        return self.ended or (self.polls > self.delay and self.wait())

    def wait(self, _timeout=None):
        if not self.ended:
            real = self.start()
            self.ended = real.wait()
            self.statuses, self.failed, self.bytes = real.statuses, real.failed, real.bytes
        return True

    def cancel(self):
        self.ended = True


class Log:
    def __init__(self):
        self.calls, self.saved, self.delay = [], [], 0
        self.before_load = lambda *_: None

    def names(self):
        return [call[0] for call in self.calls]
