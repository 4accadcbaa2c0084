"""Maps NeMo's options for features and encoders, with NeMo's defaults, to the configs in `nn/`."""

from typing import Annotated, Literal

import torch
from pydantic import Field

from portavox_models.checkpoints.options import Count, Frames, Options, Samples, Size, unsupported
from portavox_models.nn.conformer import ConformerConfig
from portavox_models.nn.features import MelConfig
from portavox_models.nn.jasper import JasperBlock, JasperConfig
from portavox_models.nn.weights import Weights
from portavox_models.results import SAMPLE_RATE

Seconds = Annotated[float, Field(ge=0.001, le=0.5)]
ContextFrames = Annotated[int, Field(ge=-1, le=1 << 20)]  # attention context to one side; -1 is unlimited


class MelOptions(Options):
    """The options of NeMo's `AudioToMelSpectrogramPreprocessor`."""

    harmless = "_target_ dither pad_to pad_value rng nb_augmentation_prob nb_max_freq stft_exact_pad"

    sample_rate: Literal[16000] = 16000
    features: Count = 64
    window_size: Seconds | None = 0.02
    window_stride: Seconds | None = 0.01
    n_window_size: Samples | None = None
    n_window_stride: Samples | None = None
    n_fft: Samples | None = None
    preemph: Annotated[float, Field(ge=0, le=1)] | None = 0.97
    normalize: Literal["per_feature", "all_features", "NA", "None", "none", "", False, None] = "per_feature"
    mag_power: Annotated[float, Field(gt=0, le=4)] = 2.0
    log: bool = True
    log_zero_guard_type: Literal["add", "clamp"] = "add"
    log_zero_guard_value: Annotated[float, Field(gt=0, le=1e6)] | Literal["tiny", "eps"] = 2**-24
    frame_splicing: Literal[1] = 1
    exact_pad: Literal[False] = False
    use_torchaudio: Literal[False] = False
    stft_conv: bool = False
    # These four shape the window and the filterbank, which the checkpoint stores.
    window: Literal["hann", "hamming", "blackman", "bartlett"] = "hann"
    lowfreq: float = 0
    highfreq: float | None = None
    mel_norm: str | float | None = "slaney"

    def config(self, weights: Weights) -> MelConfig:
        window = int(self.window_size * SAMPLE_RATE) if self.window_size else self.n_window_size or 0
        hop = int(self.window_stride * SAMPLE_RATE) if self.window_stride else self.n_window_stride or 0
        n_fft = self.n_fft or 1 << (window - 1).bit_length()
        if not 0 < hop <= window <= n_fft:
            raise unsupported(
                "preprocessor.window_size", self.window_size, "it must span a hop and fit n_fft"
            )
        if n_fft % 2:
            raise unsupported("preprocessor.n_fft", n_fft, "it must be even")
        self._check_stored(weights / "preprocessor" / "featurizer")
        guard = self.log_zero_guard_value
        return MelConfig(
            mels=self.features,
            window=window,
            hop=hop,
            n_fft=n_fft,
            preemphasis=self.preemph or 0.0,
            normalize=self.normalize if self.normalize in ("per_feature", "all_features") else None,
            power=self.mag_power,
            log=self.log,
            log_guard=getattr(torch.finfo(torch.float32), guard) if isinstance(guard, str) else guard,
            clamp=self.log_zero_guard_type == "clamp",
        )

    def _check_stored(self, featurizer: Weights) -> None:
        """Check that the checkpoint stores its filterbank and window."""
        featurizer.take("fb", 1, self.features, -1)
        if self.stft_conv:  # in 2020 the STFT was a convolution, with the window folded into its weights
            featurizer.skip("stft")
        if not self.stft_conv or self.window != "hann":
            featurizer.take("window", -1)


class _BlockOptions(Options):
    """The options of one Jasper or QuartzNet block."""

    harmless = "dropout se_interpolation_mode"

    filters: Size
    repeat: Count
    kernel: tuple[Count] | Count
    stride: tuple[Count] | Count
    dilation: tuple[Count] | Count
    residual: bool
    residual_dense: bool = False
    residual_mode: Literal["add", "stride_add"] | None = None
    separable: bool = False
    stride_last: bool = False
    kernel_size_factor: Annotated[float, Field(gt=0, le=16)] = 1.0
    se: bool = False
    se_reduction_ratio: Count = 8
    se_context_size: Literal[-1] = -1
    groups: Literal[1] = 1
    heads: Literal[-1] = -1
    future_context: Literal[-1] = -1

    def config(self, residual_mode: str) -> JasperBlock:
        kernel, stride, dilation = (
            value if isinstance(value, int) else value[0]
            for value in (self.kernel, self.stride, self.dilation)
        )
        if stride > 1 and dilation > 1:
            raise unsupported("encoder.jasper.dilation", dilation, "a block cannot have a stride as well")
        if stride > 1 and self.residual:
            strides_once = self.stride_last or self.repeat == 1
            if residual_mode != "stride_add" or not strides_once:
                raise unsupported(
                    "encoder.jasper.stride", stride, "the residual would be longer than the block"
                )
        return JasperBlock(
            filters=self.filters,
            repeat=self.repeat,
            kernel=max(int(kernel * self.kernel_size_factor), 1) | 1,  # NeMo makes every kernel odd
            stride=stride,
            dilation=dilation,
            residual=self.residual,
            dense=self.residual_dense,
            separable=self.separable,
            stride_last=self.stride_last,
            stride_residual=residual_mode == "stride_add",
            squeeze_ratio=self.se_reduction_ratio if self.se else 0,
        )


class JasperOptions(Options):
    """The options of NeMo's `ConvASREncoder`."""

    harmless = "_target_ feat_in init_mode norm_groups"

    jasper: Annotated[list[_BlockOptions], Field(min_length=1)]
    activation: Literal["relu", "swish", "silu", "gelu"]
    residual_mode: Literal["add", "stride_add"] = "add"
    normalization_mode: Literal["batch"] = "batch"
    conv_mask: Literal[True] = True
    frame_splicing: Literal[1] = 1
    quantize: Literal[False] = False

    def config(self, features: MelConfig) -> JasperConfig:
        blocks = []
        residual_mode = self.residual_mode
        for block in self.jasper:
            residual_mode = block.residual_mode or residual_mode  # later blocks inherit it, as in NeMo
            blocks.append(block.config(residual_mode))
        return JasperConfig(
            features, tuple(blocks), "silu" if self.activation == "swish" else self.activation
        )


class ConformerOptions(Options):
    """The options of NeMo's `ConformerEncoder`."""

    harmless = """
        _target_ feat_in untie_biases pos_emb_max_len att_context_probs reduction_position
        dropout dropout_pre_encoder dropout_emb dropout_att
        stochastic_depth_drop_prob stochastic_depth_mode stochastic_depth_start_layer
        subsampling_conv_chunking_factor use_pytorch_sdpa use_pytorch_sdpa_backends sync_max_audio_length
    """

    n_layers: Count
    d_model: Size
    n_heads: Count = 4
    ff_expansion_factor: Count = 4
    feat_out: int = -1
    subsampling: Literal["striding", "dw_striding"] = "striding"
    subsampling_factor: Literal[2, 4, 8, 16, 32] = 4
    subsampling_conv_channels: Size | Literal[-1] = -1
    causal_downsampling: bool = False
    self_attention_model: Literal["rel_pos", "rel_pos_local_attn"] = "rel_pos"
    att_context_size: (
        tuple[ContextFrames, ContextFrames] | list[tuple[ContextFrames, ContextFrames]] | None
    ) = None
    att_context_style: Literal["regular", "chunked_limited"] = "regular"
    global_tokens: Frames = 0
    global_tokens_spacing: Count = 1
    global_attn_separate: Literal[False] = False
    conv_kernel_size: Count = 31
    conv_norm_type: Literal["batch_norm", "layer_norm"] = "batch_norm"
    conv_context_size: Literal["causal"] | tuple[Frames, Frames] | None = None
    conv_context_style: Literal["regular"] = "regular"
    att_chunk_context_size: None = None
    xscaling: bool = True
    use_bias: bool = True
    reduction: str | None = None
    reduction_factor: int = 1

    def config(self, features: MelConfig) -> ConformerConfig:
        if self.reduction and self.reduction_factor > 1:
            raise unsupported("encoder.reduction", self.reduction, "only the first layers may subsample")
        if self.d_model % self.n_heads or self.d_model % 2:
            raise unsupported("encoder.d_model", self.d_model, "it must be even, and a multiple of n_heads")
        local = self.self_attention_model == "rel_pos_local_attn"
        channels = self.subsampling_conv_channels
        return ConformerConfig(
            features=features,
            layers=self.n_layers,
            dim=self.d_model,
            heads=self.n_heads,
            feed_forward=self.d_model * self.ff_expansion_factor,
            subsampling=self.subsampling,
            subsampling_factor=self.subsampling_factor,
            subsampling_channels=self.d_model if channels == -1 else channels,
            causal_subsampling=self.causal_downsampling,
            conv_kernel=self.conv_kernel_size,
            conv_left=self._conv_left(),
            conv_norm=self.conv_norm_type,
            context=self._context(local),
            chunked=self.att_context_style == "chunked_limited" and not local,
            global_tokens=self.global_tokens if local else 0,
            global_spacing=self.global_tokens_spacing,
            xscaling=self.xscaling,
            bias=self.use_bias,
            out_dim=self.feat_out if 0 < self.feat_out != self.d_model else None,
        )

    def streaming_contexts(self) -> list[tuple[int, int]]:
        """Return each limited context that the model was trained with."""
        sizes = self.att_context_size
        return [context for context in sizes if min(context) >= 0] if isinstance(sizes, list) else []

    def _context(self, local: bool) -> tuple[int, int]:
        """Return the frames of attention context to the left and to the right."""
        sizes = self.att_context_size or (-1, -1)
        left, right = sizes[0] if isinstance(sizes, list) else sizes
        if local and not 0 < left == right:
            raise unsupported("encoder.att_context_size", sizes, "local attention must be symmetric")
        return left, right

    def _conv_left(self) -> int | None:
        """Return the convolution's left context in frames, or None if it is centred."""
        kernel, context = self.conv_kernel_size, self.conv_context_size
        if kernel % 2 == 0:
            raise unsupported("encoder.conv_kernel_size", kernel, "it must be odd")
        if isinstance(context, tuple) and sum(context) + 1 != kernel:
            raise unsupported("encoder.conv_context_size", context, "it must add up to the kernel's size")
        if context == "causal":
            return kernel - 1
        return context[0] if isinstance(context, tuple) else None
