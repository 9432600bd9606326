"""Unchanged models, with the switch on and with stock torch."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch

import gpuidx.torch
import training
from bench import training as benchmark
from gpuidx._backends.cpu import settings
from tests.emulator.foreign import every_tensor_on
from tests.helpers import CPU_PATHS
from tests.switch.helpers import assert_equal

TRAINERS = {
    "graphs": (partial(training.trainer, 640), {"scatter_add", "scatter_reduce", "index_add"}),
    "bags": (partial(benchmark.recommender, 64), {"embedding_bag_backward", "embedding_backward"}),
}


@pytest.fixture(autouse=True)
def one_thread_for_torch():
    """What is left to torch must not vary, or it would hide what does."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@contextmanager
def taking_over(operators):
    with gpuidx.torch.enable() as switch:
        yield
    assert set(switch.calls) >= operators
    assert not switch.missed


def trained(trainer, device="cpu", steps=3):
    model, step = trainer(device)
    return [*(step() for _ in range(steps)), *model.parameters()]


@pytest.mark.parametrize("name", TRAINERS)
def test_training_gives_stock_torchs_results_and_the_same_bits_at_any_thread_count(name):
    (trainer, operators), runs = TRAINERS[name], []
    for path in "compiled-1", "compiled-2", "compiled-7", "numpy":
        with settings.override(**CPU_PATHS[path]), taking_over(operators):
            runs.append(trained(trainer))
        assert_equal(runs[-1], runs[0])
    if name == "graphs":
        assert_equal(runs[0], trained(trainer))
    else:
        # For the gradient of bags, torch adds in the order of a sort that is not stable.
        torch.testing.assert_close(runs[0], trained(trainer), rtol=0, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINERS)
def test_a_step_on_the_emulator_gives_the_cpus_bits_and_waits_no_more_than_torch(emulated, name):
    trainer, operators = TRAINERS[name]
    with taking_over(operators):
        wanted = trained(trainer, steps=1)
    with every_tensor_on(emulated):
        trained(trainer, steps=1)
        torchs_waits = emulated.counts.syncs
        with taking_over(operators):
            results = trained(trainer, steps=1)
            assert emulated.counts.syncs <= 2 * torchs_waits
    assert emulated.counts.launches
    assert_equal(results, wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("name", TRAINERS)
def test_training_repeats_its_bits_on_a_real_gpu(name):
    trainer, operators = TRAINERS[name]
    with taking_over(operators):
        first, second = (trained(trainer, "cuda") for _ in range(2))
    assert_equal(first, second)
    torch.testing.assert_close(first[:3], trained(trainer, "cuda")[:3], rtol=1e-4, atol=0)


def generated(model, **options):
    prompt = torch.tensor([[46, 38, 7, 25]], device=model.device)
    outputs = model.eval().generate(
        prompt,
        **{"max_new_tokens": 4, "do_sample": False, "repetition_penalty": 1.3, "pad_token_id": 0},
        **{"return_dict_in_generate": True, "output_logits": True, **options},
    )
    return [outputs.sequences, *outputs.logits]


@pytest.mark.slow
def test_distilgpt2_generates_the_same_with_a_static_cache():
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    wanted = generated(model, cache_implementation="static")
    with taking_over({"index_copy", "scatter"}):
        assert_equal(generated(model, cache_implementation="static"), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_small_mixtral_generates_the_same(device):
    from transformers import AutoModelForCausalLM, MixtralConfig

    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = MixtralConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    model = AutoModelForCausalLM.from_config(config, experts_implementation="eager").to(device)
    wanted = generated(model)
    with taking_over({"index_add"}):
        assert_equal(generated(model), wanted)


@pytest.mark.slow
def test_the_benchmark_runs(capsys):
    benchmark.main(["--small", "--rounds", "1"])
    assert capsys.readouterr().out.count(" |\n") == 2 + len(benchmark.trainers(1))
