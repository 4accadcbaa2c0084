"""A speech recognition model, in the same form whatever checkpoint layout it was read from."""

from torch import nn

from portavox_models.nn.encoder import Encoder
from portavox_models.nn.heads import Head
from portavox_models.text.vocabulary import Vocabulary


class Model(nn.Module):
    """An encoder, a head and their vocabulary. `languages` holds ISO 639-1 codes, or is empty if unknown.

    As built from a checkpoint it is trainable, in FP32 on the CPU, with each BatchNorm folded into the layer
    before it. `kernels.registry.to_backend` converts it for inference, after which it has no parameters.
    """

    def __init__(
        self,
        encoder: Encoder,
        head: Head,
        vocabulary: Vocabulary,
        languages: tuple[str, ...] = (),
    ):
        super().__init__()
        self.encoder, self.head = encoder, head
        self.vocabulary, self.languages = vocabulary, languages
