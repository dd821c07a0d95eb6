import jax

from examples import mixture_of_experts


def test_training_gives_the_losses_of_plain_jax_whole_and_sharded():
    layer = mixture_of_experts.Layer(tokens=96, width=16, hidden=32, experts=4)
    with jax.numpy_dtype_promotion("standard"):
        losses = mixture_of_experts.compare(layer, steps=4, on_shards=True)
    assert losses[-1] < losses[0]
