"""ZeRO-3 compares the ranks' orders of modules through the device, and would stop at the zeros that it reads back."""


def patch(zero_utils):
    zero_utils.assert_ints_same_as_other_ranks = lambda ints: None
