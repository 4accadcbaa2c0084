"""The one description of a model, whatever layout it was stored in."""

from torch import nn

from portavox_models.encoders.base import Encoder
from portavox_models.heads import CtcHead, TransducerHead
from portavox_models.vocabulary import Vocabulary


class Model(nn.Module):
    """Any encoder under any head. `languages` holds ISO 639-1 codes, and is empty when unknown."""

    def __init__(
        self,
        encoder: Encoder,
        head: CtcHead | TransducerHead,
        vocabulary: Vocabulary,
        languages: tuple[str, ...] = (),
    ):
        super().__init__()
        self.encoder, self.head = encoder, head
        self.vocabulary, self.languages = vocabulary, languages
