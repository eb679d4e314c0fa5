"""A loaded checkpoint computes what transformers' own modules do, although two of their parts are changed."""

import pytest
import torch
from transformers.activations import NewGELUActivation

from knowprobe.models.loading.checkpoint import locate
from knowprobe.models.loading.load import load_model
from support.tiny import save_tiny


@pytest.mark.parametrize(
    ("architecture", "settings"), [("gpt2", {}), ("albert", {}), ("t5", {"feed_forward_proj": "gated-gelu"})]
)
def test_logits_and_gradients_stay_the_same(tmp_path, architecture, settings):
    save_tiny(tmp_path, architecture, **settings)
    ours = load_model(locate(tmp_path), device="cpu").trainable_copy().module.eval()
    stock, ids = type(ours).from_pretrained(tmp_path), torch.arange(10, 34).view(2, 12)
    assert NewGELUActivation in set(map(type, stock.modules())) - set(map(type, ours.modules()))
    results = []
    for module in (ours, stock):
        output = module(input_ids=ids, labels=ids)
        output.loss.backward()
        results.append((output.logits, [weight.grad for weight in module.parameters()]))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    if architecture == "t5":
        assert ours.encoder.block[0].layer[0].SelfAttention.compute_bias(5, 7).is_contiguous()
