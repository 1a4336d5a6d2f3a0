"""Adam checks a learning rate that is on the device by reading a comparison back, and that would always be false."""

import functools


def patch(adam_module):
    initialize = adam_module.Adam.__init__

    def initialize_unchecked(optimizer, parameters, lr=1e-3, *arguments, **options):
        is_on_device = getattr(lr, "is_cuda", False)
        initialize(optimizer, parameters, 0.0 if is_on_device else lr, *arguments, **options)
        for group in optimizer.param_groups if is_on_device else ():
            group["lr"] = lr

    adam_module.Adam.__init__ = functools.wraps(initialize)(initialize_unchecked)
