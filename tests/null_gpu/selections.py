"""Selecting samples of the encoder's output reads their bounds from the device. Zeros would leave it without rows."""


def patch(encoder_module):
    select = encoder_module.Memory.select

    def select_with_rows(memory, samples):
        selected = select(memory, samples)
        if len(selected.states):
            return selected
        return selected._replace(states=memory.states[: len(samples) * memory.longest].clone())

    encoder_module.Memory.select = select_with_rows
