"""What transformers itself gives, with nothing of mi_fast in between."""

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

# For the models without a chat template.
PLACEHOLDERS = {"paligemma": "<image>", "t5gemma2": "<boi>"}


class Library:
    def __init__(self, folder, **processor_settings):
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self.processor = AutoProcessor.from_pretrained(folder, **processor_settings)

    def inputs(self, photo, text):
        images = [Image.open(photo).convert("RGB")] if photo else []
        if self.processor.chat_template:
            content = [*({"type": "image", "image": image} for image in images), {"type": "text", "text": text}]
            options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
            inputs = self.processor.apply_chat_template([{"role": "user", "content": content}], **options)
        else:
            text = PLACEHOLDERS[self.model.config.model_type] * len(images) + text
            inputs = self.processor(text=[text], images=[images] if images else None, return_tensors="pt")
        return {key: value for key, value in inputs.items() if key != "labels"}

    def generate(self, photo, text, **settings):
        """The new tokens, and the sum of their log-probabilities."""
        out = self.model.generate(
            **self.inputs(photo, text), return_dict_in_generate=True, output_logits=True, do_sample=False, **settings
        )
        beams = out.get("beam_indices")
        gains = self.model.compute_transition_scores(out.sequences, out.logits, beams, normalize_logits=True)[0]
        return out.sequences[0, -len(gains) :].tolist(), gains.sum().item()

    def logprob(self, photo, text, answer):
        """Of those tokens, when `generate` is made to write them."""
        written = iter(answer)
        settings = {"max_new_tokens": len(answer), "prefix_allowed_tokens_fn": lambda *_: [next(written)]}
        return self.generate(photo, text, **settings)[1]

    def text(self, tokens):
        return self.processor.decode(tokens, skip_special_tokens=True).strip()
