"""Whose lines hold the memory, and which of them hold more with each step."""

import random

import pytest
from programs import GIB, KIB, MIB, Program

MODULE = "/env/lib/python3.12/site-packages/torch/nn/modules/module.py:1750:_call_impl"
NOT_THE_USERS = [
    MODULE,
    "??:0:at::native::empty_cuda(c10::ArrayRef<long>)",
    "RegisterCUDA.cpp:0:wrapper",
    "/usr/local/src/conda/python-3.11/Objects/call.c:387:PyCFunction_Call",
    "/usr/lib/python3/dist-packages/numpy/core/numeric.py:10:ones",
    r"C:\Python\Lib\site-packages\transformers\trainer.py:9:train",
    r"C:\Python\Lib\copy.py:143:deepcopy",
    "/usr/lib/python3.11/contextlib.py:81:inner",
    "/src/pytorch/torch/optim/adam.py:5:step",
    "torch/nn/functional.py:20:linear",
    "threading.py:20:run",
    "<frozen runpy>:88:_run_code",
    "<string>:2:<lambda>",
    "<lambdifygenerated-1>:2:_lambdifygenerated",
    "<eval_with_key>.3:8:forward",
    "/tmp/torchinductor_me/ab/kernel.py:40:call",
    "cnqtho2nij4af6swya42kmd2tvb2py3brmcdj3mike6uxkmojqam.py:40:call",
    "/env/bin/torchrun:8:<module>",
]
THE_USERS = [
    "train.py",
    "/home/me/torch/train.py",
    "/home/me/lib/model.py",
    "/home/me/bin/train.py",
    "/work/transformers/model.py",
    r"D:\work\model.py",
    "/tmp/ipykernel_41/1234.py",
    "<ipython-input-3-9f8e>",
    "<stdin>",
]


@pytest.fixture
def judge(tenure, write):
    return lambda content: tenure.replay(write(content), "--allocator", "pool")["verdict"]


def holders(verdict):
    return [(holder["name"], holder["own"], holder["bytes"]) for holder in verdict["holders"]]


def test_the_innermost_line_of_the_users_is_blamed(judge):
    program = Program()
    for index, file in enumerate(THE_USERS):
        program.alloc(GIB - index, *NOT_THE_USERS, f"{file}:7:f", MODULE, "main.py:1:<module>")
    assert holders(judge(program.snapshot())) == [
        (f"{file}:7", True, GIB - index) for index, file in enumerate(THE_USERS)
    ]


def test_compiled_code_is_blamed_on_the_line_that_called_it(judge):
    graph = ["/tmp/torchinductor_me/ab/c.py:9:call", "torch/_dynamo/eval_frame.py:8:_fn"]
    rewritten = ["model.py:7:torch_dynamo_resume_in_forward_at_6", "model.py:4:forward", MODULE]
    caller = ["torch/_dynamo/eval_frame.py:5:compile_wrapper", "train.py:3:step", "train.py:9:main"]
    program = Program()
    program.alloc(2 * MIB, *graph, *rewritten, *caller)
    program.alloc(MIB, *rewritten, *caller)  # at a graph break, the line itself allocates
    assert holders(judge(program.snapshot())) == [
        ("train.py:3", True, 2 * MIB),
        ("model.py:7", True, MIB),
    ]


def test_lines_are_ranked_by_what_they_hold_at_the_peak(judge):
    program = Program()
    program.free(program.alloc(50 * MIB, "a.py:1:early"))
    program.alloc(30 * MIB, "a.py:2:one")
    small = [program.alloc(10 * MIB, "a.py:3:many", f"b.py:{line}:main") for line in range(1, 5)]
    program.free(*small)
    program.alloc(35 * MIB, "a.py:4:late")
    verdict = judge(program.snapshot())
    assert holders(verdict) == [("a.py:3", True, 40 * MIB), ("a.py:2", True, 30 * MIB)]
    assert "a.py:3 in many 40.00 MiB 57.1% 4 blocks" in " ".join(verdict["text"].split())


def test_lines_that_hold_next_to_nothing_are_only_in_the_json(judge):
    program = Program()
    program.alloc(GIB, "a.py:1:weights")
    program.alloc(40, "a.py:2:labels")
    verdict = judge(program.snapshot())
    assert [name in verdict["text"] for name, _, _ in holders(verdict)] == [True, False]


def test_memory_without_a_line_of_the_users_gets_the_next_best_name(judge):
    program = Program()
    program.alloc(4 * MIB, MODULE, "site-packages/vllm/worker.py:3:load", "<frozen runpy>:1:run")
    program.alloc(3 * MIB, "??:0:at::empty()", "??:0:torch::autograd::Engine::thread_main()")
    program.alloc(2 * MIB)
    assert holders(judge(program.snapshot())) == [
        ("site-packages/vllm/worker.py:3", False, 4 * MIB),
        ("(the backward pass)", False, 3 * MIB),
        ("(no stack)", False, 2 * MIB),
    ]


def test_a_program_in_cpp_has_lines_too(judge):
    program = Program()
    program.alloc(MIB, "Functions.h:9:at::zeros(long)", "app.cpp:12:main", "start.S:115:_start")
    assert holders(judge(program.snapshot())) == [("app.cpp:12", True, MIB)]


def test_text_from_a_trace_cannot_command_the_terminal(tenure, write):
    text = "a%1b[2J%c2%9b%ff%e2%80%ae%0ab.py:3"
    path = write(
        f"tenure-trace 1\nsite 1 {text}\nalloc 1 9 site=1 tag={text}\nrefused 5 site=1\nend"
    )
    for arguments in [(), ("--json",)]:
        output = tenure.run("replay", path, *arguments)[1]
        assert "a?[2J????b.py:3" in output
        assert output.replace("\n", "").isprintable()


def train(steps, keep, marked=False, seed=None, share=0):
    """Each step leaves `keep(step)` and a `share` of its batch. With a seed, batches vary."""
    program = Program()
    shapes = random.Random(seed)
    for _ in range(40):
        program.alloc(8 * MIB, "model.py:4:__init__", "train.py:2:main")
    output = program.alloc(MIB, "train.py:3:main")
    for step in range(steps):
        batch = (shapes.randrange(512, 8192) if seed else 4096) * KIB
        call = ("model.py:20:forward", MODULE, "train.py:6:main")
        data = program.alloc(batch // 4, "train.py:5:main")
        layers = [program.alloc(batch, "model.py:9:forward", MODULE, *call) for _ in range(6)]
        output, previous = program.alloc(2 * batch, "model.py:21:forward", *call[1:]), output
        program.free(previous)
        if size := keep(step) + int(share * batch):
            program.alloc(size, "train.py:7:main")
        program.free(*reversed(layers), data)
        for _ in range(40 if step == 0 else 0):
            program.alloc(8 * MIB, "torch/optim/adam.py:9:step", "train.py:9:main")
        if marked:
            program.mark_step()
    program.free(*list(program.live))
    return program


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("steps", [3, 4, 5, 6, 40])
def test_a_leak_is_found_with_its_line(judge, steps, marked):
    verdict = judge(train(steps, lambda step: 3 * MIB, marked).snapshot())
    assert verdict["growth"]["bytes_per_step"] == 3 * MIB
    assert [holder["name"] for holder in verdict["growth"]["holders"]] == ["train.py:7"]
    assert verdict["summary"].endswith("Memory grows from step to step.")


@pytest.mark.parametrize(
    "program",
    [
        train(8, lambda step: 3 * MIB),
        train(60, lambda step: 3 * MIB, seed=1),
        train(60, lambda step: 3 * MIB * (step % 4 == 0)),
        train(60, lambda step: 3 * MIB * (step > 30)),
        train(20, lambda step: (step + 1) * MIB),
    ],
    ids=["steady", "varying batches", "now and then", "late", "ever faster"],
)
def test_a_leak_is_found_with_stacks_or_without(judge, program):
    for content in (program.snapshot(), program.trace()):
        assert "Memory grows from step to step" in judge(content)["summary"]


@pytest.mark.parametrize(
    "program",
    [
        *(train(steps, lambda step: 0) for steps in (1, 3, 4, 5, 30)),
        *(train(6 + 3 * seed, lambda step: 0, seed=seed) for seed in range(1, 9)),
        train(4, lambda step: 9 * MIB * (step < 2)),
        train(8, lambda step: 9 * MIB * (step < 5)),
        train(30, lambda step: 9 * MIB * (step < 24), marked=True),
        train(10, lambda step: GIB >> step),
        train(30, lambda step: 4),
    ],
)
def test_warm_up_varying_batches_and_trifles_are_not_growth(judge, program):
    assert [judge(content)["growth"] for content in (program.snapshot(), program.trace())] == [
        None,
        None,
    ]


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("steps", [3, 4])
def test_in_few_steps_a_share_of_each_batch_is_a_leak_and_warm_up_is_none(judge, steps, marked):
    for seed in range(1, 4):
        leak = train(steps, lambda step: 0, marked, seed, share=0.5)
        holders = judge(leak.snapshot())["growth"]["holders"]
        assert [holder["name"] for holder in holders] == ["train.py:7"]
        for keep in (lambda step: 0, lambda step: 64 * MIB >> step):
            sound = train(steps, keep, marked, seed)
            assert judge(sound.snapshot())["growth"] is None


def test_loading_a_few_shards_is_not_growth(judge):
    program = Program()
    for size in (90 * MIB, 70 * MIB, 80 * MIB, 60 * MIB):
        read = program.alloc(2 * size, "serve.py:4:main")
        program.alloc(size, "serve.py:5:main")
        program.free(read)
    assert judge(program.snapshot())["growth"] is None


def test_the_layers_of_one_forward_pass_are_not_steps(judge):
    program = Program()
    call = (MODULE, "model.py:30:forward", MODULE, "train.py:6:main")
    for _ in range(24):
        scratch = program.alloc(MIB, "model.py:5:forward", *call)
        for line in range(8):
            program.alloc((2 + line) * MIB, f"model.py:{10 + line}:forward", *call)
        program.free(scratch)
    assert judge(program.snapshot())["growth"] is None
    verdict = judge(program.trace())
    assert verdict["growth"]["may_be_layers"]
    assert "grows" not in verdict["summary"]
