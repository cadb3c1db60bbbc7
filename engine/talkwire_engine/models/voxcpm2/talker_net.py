"""The two language models and what is around them, as two functions of a table."""

import torch
from torch import Tensor
from torch.nn import functional

from talkwire_engine.interface import PAGE_POSITIONS
from talkwire_engine.kernels.operands import Rows
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.transformer import Transformer, new_page_table
from talkwire_engine.models.voxcpm2.config import ModelConfig, TalkerStage
from talkwire_engine.models.voxcpm2.diffusion import Diffusion
from talkwire_engine.runtime.graphs import as_floats
from talkwire_engine.runtime.paged_talker import split_placement

PATCH = -1  # as a row's token
GUIDANCE, NOISE = 0, 2  # where they begin among the floats after the slot, in the table for `sample`


class TalkerNet:
    """The base and residual language models, the patch encoder, and the diffusion that their outputs guide."""

    def __init__(self, build: Builder, config: ModelConfig, stage: TalkerStage) -> None:
        self._build, self._config = build, config
        width, local = config.lm_config.hidden_size, config.encoder_config.hidden_dim
        self._embedding = build.take("base_lm.embed_tokens.weight", config.lm_config.vocab_size, width)
        self._base = Transformer(build / "base_lm", config.base_stack)
        self._residual = Transformer(build / "residual_lm", config.residual_stack)
        self.page_bytes = self._base.page_bytes + self._residual.page_bytes

        self._patch_in = build.linear("feat_encoder.in_proj", config.feat_dim, local)
        self._summary = build.take("feat_encoder.special_token", 1, 1, 1, local)[0]
        encoder = Transformer(build / "feat_encoder.encoder", config.local_stack(config.encoder_config))
        self._encoder = encoder.bidirectional(1 + config.patch_size)
        self._patch_out = build.linear("enc_to_lm_proj", local, width)

        self._quantizer_in = build.linear("fsq_layer.in_proj", width, config.scalar_quantization_latent_dim)
        self._quantizer_out = build.linear("fsq_layer.out_proj", config.scalar_quantization_latent_dim, width)
        self._fusion = build.linear("fusion_concat_proj", 2 * width, width)
        self._guides = [
            build.linear(f"{name}_to_dit_proj", width, config.dit_config.hidden_dim) for name in ("lm", "res")
        ]
        self._stop = build.linear("stop_proj", width, width)
        self._stop_head = build.take("stop_head.weight", 2, width)
        self._diffusion = Diffusion(build / "feat_decoder.estimator", config, stage)

    def allocate(self, slots: int, pages: int, max_positions: int, max_rows: int) -> None:
        build, config = self._build, self._config
        self.page_table = new_page_table(slots, max_positions, build.device)
        for stack in (self._base, self._residual):
            stack.allocate(self.page_table, pages, max_positions)
        self._outputs = build.state(2, slots, config.lm_config.hidden_size).zero_()
        self._previous = build.state(slots, config.patch_size, config.feat_dim).zero_()

    def forward(self, table: Tensor) -> Tensor:
        """A row's input is a token and a patch, which is zeros unless the token is `PATCH`."""
        (slots, positions, pages, output_slots), inputs = split_placement(table)
        tokens = inputs[0]
        self.page_table[slots, positions // PAGE_POSITIONS] = pages
        rows, is_patch = Rows(slots, positions), (tokens == PATCH)[:, None]
        patches = as_floats(inputs[1:]).view(-1, *self._previous.shape[1:]).to(self._build.dtype)
        heard = self._embed(patches)
        base = self._base(torch.where(is_patch, heard, self._embedding[tokens]), rows)
        base = torch.where(is_patch, self._quantize(base), base)
        residual = self._residual(functional.linear(torch.cat([base, heard * is_patch], 1), *self._fusion), rows)
        self._outputs[:, output_slots] = torch.stack([base, residual])
        self._previous[output_slots] = patches
        return table[0]  # nothing is wanted back; this is only something to wait for

    def sample(self, table: Tensor) -> Tensor:
        """Return a patch for each slot, and after it the odds that the segment should stop."""
        slots, settings = table[0], as_floats(table[1:])
        outputs, previous = self._outputs[:, slots], self._previous[slots]
        guides = [functional.linear(output, *linear) for output, linear in zip(outputs, self._guides, strict=True)]
        noise = settings[:, NOISE:].view(previous.shape)
        patches = self._diffusion(torch.stack(guides, 1), previous, noise, settings[:, GUIDANCE, None, None])
        scores = self._build.kernels.logits(
            functional.silu(functional.linear(outputs[0], *self._stop)), self._stop_head
        )
        return torch.cat([patches.flatten(1), scores.diff()], 1)

    def _embed(self, patches: Tensor) -> Tensor:
        x = torch.cat([self._summary.expand(len(patches), -1, -1), functional.linear(patches, *self._patch_in)], 1)
        return functional.linear(self._encoder(x)[:, 0], *self._patch_out)

    def _quantize(self, x: Tensor) -> Tensor:
        levels = self._config.scalar_quantization_scale
        narrow = functional.linear(x, *self._quantizer_in).float().tanh_().mul_(levels).round_().div_(levels)
        return functional.linear(narrow.to(x.dtype), *self._quantizer_out)
