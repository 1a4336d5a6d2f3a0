"""Tiny transformers models with random weights, made offline. Their families differ in what matters for sharing."""

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SPECIAL = ["<pad>", "<eos>", "<bos>", "<start>", "<end>", "<image>", "<boi>", "<eoi>", "<video>"]
PAD, EOS, BOS, START, END, IMAGE, BOI, EOI, VIDEO = range(len(SPECIAL))
CORPUS = [
    "user assistant What colour is the square in this image? Is it red, green or blue? yes no one two three",
    "Options: Answer with one of the options, exactly as it is written. Describe the picture.",
]
TEXT = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 1024,
    "pad_token_id": PAD,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
}
VISION = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}
SQUARE = {"height": 32, "width": 32}


def chat_template(picture):
    return (
        "<bos>{% for message in messages %}<start>{{ message['role'] }}\n"
        "{% if message['content'] is string %}{{ message['content'] }}{% else %}"
        "{% for part in message['content'] %}"
        "{% if part['type'] == 'image' %}" + picture + "{% else %}{{ part['text'] }}{% endif %}"
        "{% endfor %}{% endif %}<end>\n{% endfor %}"
        "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
    )


def tokenizer(**named):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=360, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(CORPUS, trainer)
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        eos_token="<eos>",
        bos_token="<bos>",
        extra_special_tokens={"image_token": "<image>", **named},
    )


def llava():
    """Plain causal attention, and a fixed number of picture tokens."""
    images = tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    processor = tf.LlavaProcessor(
        images,
        tokenizer(),
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=chat_template("<image>\n"),
    )
    config = tf.LlavaConfig(
        vision_config=tf.CLIPVisionConfig(**VISION),
        text_config=tf.LlamaConfig(vocab_size=len(processor.tokenizer), **TEXT),
        image_token_index=IMAGE,
    )
    return config, processor


def idefics3():
    """SmolVLM's family: a picture is cut into tiles."""
    images = tf.Idefics3ImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    words = tokenizer()
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    words.add_tokens(["<fake_token_around_image>", "<global-img>", *tiles], special_tokens=True)
    processor = tf.Idefics3Processor(images, words, image_seq_len=4, chat_template=chat_template("<image>"))
    config = tf.Idefics3Config(
        vision_config=VISION,
        text_config={"model_type": "llama", "vocab_size": len(words), **TEXT},
        image_token_id=IMAGE,
        scale_factor=2,
        pad_token_id=PAD,
    )
    return config, processor


def qwen2_5_vl():
    """Positions in three dimensions, and as many picture tokens as the picture's size asks for."""
    patches = {"patch_size": 4, "merge_size": 2, "temporal_patch_size": 2}
    images = tf.Qwen2VLImageProcessor(size={"shortest_edge": 64, "longest_edge": 1024}, **patches)
    processor = tf.Qwen2_5_VLProcessor(
        images,
        tokenizer(video_token="<video>"),
        tf.Qwen2VLVideoProcessor(**patches),
        chat_template=chat_template("<boi><image><eoi>"),
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    config = tf.Qwen2_5_VLConfig(
        vision_config={
            "depth": 2,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": 32,
            "patch_size": 4,
            "window_size": 16,
            "fullatt_block_indexes": [1],
        },
        text_config={"vocab_size": len(processor.tokenizer), "rope_parameters": rope, **TEXT},
        image_token_id=IMAGE,
        video_token_id=VIDEO,
        vision_start_token_id=BOI,
        vision_end_token_id=EOI,
    )
    return config, processor


def _gemma3_parts(template):
    words = tokenizer(boi_token="<boi>", eoi_token="<eoi>")
    processor = tf.Gemma3Processor(tf.Gemma3ImageProcessor(size=SQUARE), words, template, image_seq_length=4)
    layers = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
    text = {"vocab_size": len(words), "head_dim": 16, "query_pre_attn_scalar": 16, **layers, **TEXT}
    picture = {"mm_tokens_per_image": 4, "boi_token_index": BOI, "eoi_token_index": EOI, "image_token_index": IMAGE}
    return processor, text, picture


def gemma3():
    """The picture's tokens see each other, and every second layer has a sliding window shorter than a prompt."""
    processor, text, picture = _gemma3_parts(chat_template("<boi>"))
    return tf.Gemma3Config(text_config=text, vision_config=VISION, **picture), processor


def paligemma():
    """No chat template. The picture's tokens see the text after them, so that they cannot be shared."""
    images = tf.SiglipImageProcessor(size=SQUARE)
    images.image_seq_length = 16
    processor = tf.PaliGemmaProcessor(images, tokenizer())
    size = len(processor.tokenizer)
    config = tf.PaliGemmaConfig(
        vision_config={"model_type": "siglip_vision_model", "vision_use_head": False, **VISION},
        text_config={"model_type": "gemma", "vocab_size": size, "head_dim": 16, **TEXT},
        image_token_index=IMAGE,
        vocab_size=size,
        projection_dim=32,
        hidden_size=32,
    )
    return config, processor


def t5gemma2():
    """An encoder and a decoder, and no chat template."""
    processor, text, picture = _gemma3_parts(None)
    encoder = {"text_config": text, "vision_config": VISION, **picture}
    return tf.T5Gemma2Config(encoder=encoder, decoder=text, image_token_index=IMAGE), processor


FAMILIES = {make.__name__: make for make in (llava, idefics3, qwen2_5_vl, gemma3, paligemma, t5gemma2)}


def write_tiny_vlm(family, folder, seed=0):
    """Returns the folder. The weights are large enough for answers to depend on the picture and on the text."""
    config, processor = FAMILIES[family]()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = tf.AutoModelForImageTextToText.from_config(config)
        for weight in model.parameters():
            if weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
