"""The sizes at which the ops are checked, tried, benchmarked and compiled ahead of time."""

from mi_fast.kernels.cases import (
    Case,
    absorbed_attention_case,
    adamw_update_case,
    aligned,
    batched_case,
    bottlenecks_case,
    conv_epilogue_case,
    convolution_case,
    cross_attention_case,
    gelu_norm_case,
    linear_case,
    option_logprobs_case,
    pool_epilogue_case,
    position_bias_case,
    residual_norm_case,
    scale_weights_case,
    self_attention_case,
    smoothed_loss_case,
    tree_attention_case,
)

OFA_VOCABULARY = 59457


def awkward_cases() -> list[Case]:
    """Small, with lengths at and around the edges of tiles, empty segments and padding rows."""
    return [
        self_attention_case([70, 1, 0, 129, 64], heads=2, width=64, padding=11),
        self_attention_case([65, 30, 0, 60, 28], heads=1, width=80, offsets=[0, 100, 9, 16, 64], padding=3),
        self_attention_case([131, 5, 0, 70], heads=1, width=32, offsets=[0, 63, 0, 37], causal=True, padding=1),
        self_attention_case([66, 3], heads=2, width=16, causal=True),
        # This one lies in more tiles than its longest segment would fill.
        self_attention_case([40, 2], heads=1, width=128, offsets=[30, 127]),
        cross_attention_case(
            [3, 70, 0, 2, 1], [66, 20, 9, 0, 64], heads=2, width=64, bias_height=5, offsets=[0, 50, 0, 7, 64], padding=9
        ),
        cross_attention_case([65, 1], [3, 65], heads=1, width=80, bias_height=1),
        cross_attention_case([2], [40], heads=1, width=32, bias_height=2, offsets=[30]),
        absorbed_attention_case([0, 3, 1, 2], side=70, heads=2, width=16, padding=3),
        absorbed_attention_case([1, 1], side=1030, heads=3, width=8),
        tree_attention_case([1, 2, 0, 32, 33, 70], pool_rows=50, heads=2, width=64),
        tree_attention_case([1, 1], pool_rows=3, heads=3, width=80),
        gelu_norm_case(rows=37, width=520),
        gelu_norm_case(rows=5, width=5120),
        residual_norm_case(rows=75, width=200),
        residual_norm_case(rows=9, width=1280, inner=False),
        residual_norm_case(rows=21, width=200, biased=True),
        residual_norm_case(rows=21, width=200, inner=False, biased=True),
        residual_norm_case(rows=1, width=128, residual=False),
        residual_norm_case(rows=19, width=64, residual=False, inner=False),
        conv_epilogue_case(batch=3, channels=200, side=5, residual=True),
        conv_epilogue_case(batch=1, channels=64, side=7, residual=False),
        pool_epilogue_case(batch=3, channels=24, height=9, width=12),
        pool_epilogue_case(batch=1, channels=64, height=2, width=1),
        bottlenecks_case(batch=2, inputs=24, width=40, side=17, stride=2),
        bottlenecks_case(batch=1, inputs=64, width=72, side=3, stride=1),
        scale_weights_case([(9, 300), (5, 147), (9, 300), (9, 300)]),
        scale_weights_case([(300, 3, 16)]),
        position_bias_case(heads=2, side=70, grid=5),
        position_bias_case(heads=1, side=129, grid=0),  # The longest text that reads its table directly.
        position_bias_case(heads=1, side=141, grid=0),
        position_bias_case(heads=2, side=9, grid=3),
        smoothed_loss_case(rows=9, vocabulary_size=4099, smoothing=0.1),
        smoothed_loss_case(rows=3, vocabulary_size=50, smoothing=0.0),
        option_logprobs_case(nodes=130, edges=41, vocabulary_size=701, width=80),
        option_logprobs_case(nodes=1, edges=3, vocabulary_size=100, width=64),
        adamw_update_case(count=4099),
    ]


def product_cases() -> list[Case]:
    """Awkward sizes for the products, which have a form of their own only on a CPU."""
    batched_sizes = [(1, 1, 1), (1, 33, 70), (50, 131, 200)]
    return [
        *(batched_case(*sizes, transposed=flag) for sizes in batched_sizes for flag in (False, True)),
        linear_case(1, 1, 1),
        linear_case(0, 8, 8),
        linear_case(7, 33, 65),
        linear_case(499, 64, 130),
        linear_case(101, 1601, 401),
        convolution_case((2, 13, 10, 3), outputs=8, side=7, stride=2, shift=False),
        convolution_case((3, 9, 7, 72), outputs=24, side=3, stride=1),
        convolution_case((2, 7, 8, 16), outputs=70, side=3, stride=2),
        convolution_case((2, 5, 6, 24), outputs=40, side=1, stride=2, shift=False),
        convolution_case((5, 9, 9, 32), outputs=130, side=1, stride=1, residual=True),
    ]


def model_cases(width: int, heads: int, resnet_width: int, grid: int, vocabulary_size: int, samples: int) -> list[Case]:
    """Each op at one model's sizes, on rows of usual lengths. An op comes before those whose references call it."""
    head_width = width // heads
    longest = grid * grid + 64  # The patches and a prompt.
    # Lengths vary, as in a real batch.
    prompts = [longest - 17 * (sample % 3) for sample in range(samples)]
    targets = [8 - 3 * (sample % 2) for sample in range(samples)]
    tokens = sum(prompts)
    last_stage = 4 * resnet_width
    return [
        self_attention_case(prompts, heads=heads, width=head_width, offsets=[0] * samples, padding=5),
        self_attention_case(targets, heads=heads, width=head_width, causal=True, padding=5),
        cross_attention_case([128] * samples, prompts, heads=heads, width=head_width, bias_height=128),
        absorbed_attention_case(targets, side=aligned(longest), heads=heads, width=head_width, padding=5),
        tree_attention_case([2, 3, 4, 6] * 16 * samples, pool_rows=64 * samples, heads=heads, width=head_width),
        gelu_norm_case(rows=tokens, width=4 * width),
        residual_norm_case(rows=tokens, width=width, dropout=0.1, biased=True),
        residual_norm_case(rows=tokens, width=width, inner=False, dropout=0.1, biased=True),
        conv_epilogue_case(batch=samples, channels=4 * last_stage, side=grid, residual=True),
        pool_epilogue_case(batch=samples, channels=resnet_width, height=8 * grid, width=8 * grid),
        bottlenecks_case(batch=samples, inputs=2 * last_stage, width=last_stage, side=2 * grid, stride=2),
        scale_weights_case([(last_stage, 9 * last_stage)] * 8),
        scale_weights_case([(width, heads, head_width)]),
        position_bias_case(heads=heads, side=aligned(longest), grid=grid),
        smoothed_loss_case(rows=sum(targets), vocabulary_size=vocabulary_size, smoothing=0.1),
        option_logprobs_case(nodes=64 * samples, edges=112 * samples, vocabulary_size=vocabulary_size, width=width),
        adamw_update_case(count=1 << 22),
    ]


def ofa_large_cases() -> list[Case]:
    """OFA-large at 384 px: a training batch of 32, the ranking of a few thousand options, and a beam search."""
    tokens = 32 * 640
    return [
        self_attention_case([640] * 32, heads=16, width=64),
        self_attention_case([640, 64] * 16, heads=16, width=64, offsets=[0, 576] * 16),
        self_attention_case([8] * 32, heads=16, width=64, causal=True),
        cross_attention_case([1024] * 4, [640] * 4, heads=16, width=64, bias_height=1024),
        absorbed_attention_case([8] * 31 + [5], side=640, heads=16, width=64, padding=3),
        tree_attention_case([2, 3, 4, 6] * 2048, pool_rows=8192, heads=16, width=64),
        tree_attention_case([512] * 5, pool_rows=2560, heads=16, width=64),
        gelu_norm_case(rows=tokens, width=4096),
        residual_norm_case(rows=tokens, width=1024, dropout=0.1, biased=True),
        residual_norm_case(rows=tokens, width=1024, inner=False, dropout=0.1, biased=True),
        conv_epilogue_case(batch=32, channels=64, side=96, residual=False),
        conv_epilogue_case(batch=32, channels=1024, side=24, residual=True),
        pool_epilogue_case(batch=32, channels=64, height=192, width=192),
        bottlenecks_case(batch=32, inputs=64, width=64, side=96, stride=1),
        bottlenecks_case(batch=32, inputs=512, width=256, side=48, stride=2),
        scale_weights_case([(256, 9 * 256)] * 36),
        scale_weights_case([(1024, 16, 64)]),
        position_bias_case(heads=16, side=640, grid=24),
        smoothed_loss_case(rows=256, vocabulary_size=OFA_VOCABULARY, smoothing=0.1),
        option_logprobs_case(nodes=8, edges=8, vocabulary_size=OFA_VOCABULARY, width=1024),
        option_logprobs_case(nodes=4096, edges=7168, vocabulary_size=OFA_VOCABULARY, width=1024),
        adamw_update_case(count=1 << 26),
    ]


def ofa_huge_cases() -> list[Case]:
    """The widths of OFA-huge, which need the most registers and shared memory."""
    return [
        self_attention_case([640] * 8, heads=16, width=80),
        cross_attention_case([64] * 8, [640] * 8, heads=16, width=80, bias_height=64, offsets=[0] * 8),
        tree_attention_case([6] * 64, pool_rows=64, heads=16, width=80),
        gelu_norm_case(rows=5120, width=5120),
        residual_norm_case(rows=5120, width=1280, dropout=0.1, biased=True),
    ]
