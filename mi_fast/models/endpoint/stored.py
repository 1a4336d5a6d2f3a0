"""What is known of a model behind a server before anything is sent to it."""

import hashlib
import os
from typing import Any

from mi_fast.models.chat.codec import ChatCodec
from mi_fast.models.endpoint.address import KEY_VARIABLE, Address
from mi_fast.models.endpoint.answerer import EndpointAnswerer
from mi_fast.models.endpoint.client import ChatClient
from mi_fast.models.endpoint.family import PREFIX
from mi_fast.models.families import Compute, ModelChoice, StoredModel
from mi_fast.runtime.errors import UserError, brief

DEFAULT_CONCURRENCY = 8
MAX_CONCURRENCY = 512  # Each request takes a descriptor, of which a process often has 1,024.


class ServedModel(StoredModel):
    def __init__(self, choice: ModelChoice) -> None:
        self._choice = choice
        self._served_name = choice.name.removeprefix(PREFIX)
        if not self._served_name:
            raise UserError(f"{PREFIX} is followed by the name under which the server knows the model")
        if not choice.endpoint:
            raise UserError(
                f"{choice.name} needs --endpoint, the address of its server, such as http://127.0.0.1:8000/v1"
            )
        self._address = Address(choice.endpoint, key=os.environ.get(KEY_VARIABLE, ""))
        self._codec = ChatCodec(choice.box_convention)
        if choice.image_size is not None and choice.image_size < 1:
            raise UserError(f"--image-size is at least 1, not {choice.image_size}")
        if choice.image_size and self._codec.box_convention == "pixels":
            raise UserError("--image-size changes the pixels that the model sees; choose another --box-convention")

    def identity(self) -> dict[str, Any]:
        """The address counts, since some servers answer to any name. No client can see the weights."""
        fingerprint = hashlib.sha256(f"{self._served_name} {self._address.public}".encode()).hexdigest()[:16]
        return {"name": self._choice.name, "fingerprint": fingerprint, "endpoint": self._address.public}

    def answerer(self, device: object, compute: Compute) -> EndpointAnswerer:
        concurrency = DEFAULT_CONCURRENCY if compute.concurrency is None else compute.concurrency
        if not isinstance(concurrency, int) or not 1 <= concurrency <= MAX_CONCURRENCY:
            raise UserError(f"--concurrency is 1 to {MAX_CONCURRENCY}, not {brief(concurrency)}")
        return EndpointAnswerer(
            served_name=self._served_name,
            client=ChatClient(self._address, concurrency),
            codec=self._codec,
            longest_side=self._choice.image_size,
        )
