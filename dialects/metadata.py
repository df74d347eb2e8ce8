"""What a model says of itself, such as the names of its classes: a section of its loadable."""

import json
from dataclasses import dataclass, field
from typing import Self

from ..errors import Error

METADATA = "metadata"


@dataclass(frozen=True)
class ModelMetadata:
    """The fields are onnxruntime's, and so is the `version` of a model that has none."""

    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 2**63 - 1
    custom_metadata_map: dict[str, str] = field(default_factory=dict[str, str])

    def to_bytes(self) -> bytes:
        defaults = vars(ModelMetadata())
        given = {key: value for key, value in vars(self).items() if value != defaults[key]}
        return json.dumps(given, ensure_ascii=False, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        from pydantic import TypeAdapter, ValidationError  # slow to import

        try:
            return TypeAdapter(cls).validate_json(data)
        except ValidationError:
            raise Error("the loadable's metadata is damaged; compile it again") from None
