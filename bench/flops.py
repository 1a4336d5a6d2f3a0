"""How many operations the matrix products and convolutions of OFA take. A multiply-add counts as two."""

from mi_fast.models.ofa.network.architecture import Architecture


def resnet_flops(size: Architecture, image_side: int) -> int:
    """Of one picture, with the projection of its patches to the model's width."""
    channels = size.resnet_width
    pixels = (image_side // 4) ** 2  # After the stem's pooling.
    products = 4 * pixels * 7 * 7 * 3 * channels  # The stem's convolution, on four times as many pixels.
    for level, blocks in enumerate(size.resnet_blocks):
        width = size.resnet_width * 2**level
        products += pixels * channels * width  # A stage's first convolution comes before its stride.
        if level > 0:
            pixels //= 4
        # For one pixel:
        narrow = 4 * width * width
        spatial = 3 * 3 * width * width
        widen = width * 4 * width
        shortcut = channels * 4 * width
        products += pixels * (spatial + widen + shortcut)
        products += (blocks - 1) * pixels * (narrow + spatial + widen)
        channels = 4 * width
    return 2 * (products + pixels * channels * size.width)


def encoder_flops(size: Architecture, source: int) -> int:
    """Of one sample of `source` patches and prompt tokens."""
    projections = 12 * source * size.width**2  # 4 for q, k, v and the output, and 8 for the feed-forward block.
    attention = 2 * source**2 * size.width
    return 2 * size.encoder_layers * (projections + attention)


def decoder_flops(
    size: Architecture, vocabulary_size: int, source: int, tokens: int, *, may_absorb: bool = True
) -> int:
    """Of one sample's `tokens` decoder inputs, with their logits.

    With `may_absorb`, cross-attention takes the cheaper of its two forms, as in mi_fast.
    """
    width = size.width
    projected = 2 * source * width**2 + 2 * tokens * source * width
    absorbed = 2 * tokens * width**2 + 2 * tokens * size.heads * source * width
    cross_attention = min(projected, absorbed) if may_absorb else projected
    projections = 14 * tokens * width**2  # The encoder's 12, and cross-attention's q and output.
    self_attention = 2 * tokens**2 * width
    layer = projections + self_attention + cross_attention
    return 2 * (size.decoder_layers * layer + tokens * width * vocabulary_size)
