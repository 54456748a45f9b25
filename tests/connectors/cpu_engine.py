"""Real vLLM engines on a CPU, each in a fork of this process, so that vLLM is imported once."""

import contextlib
import gc
import http.client
import json
import multiprocessing
import os
import sys
import traceback

MODEL = "HuggingFaceTB/SmolLM2-135M"

SETTINGS = {
    "model": MODEL,
    "dtype": "bfloat16",
    "enforce_eager": True,
    "block_size": 32,
    "max_model_len": 2048,
    "kv_cache_memory_bytes": 128 << 20,
    "compilation_config": {"custom_ops": ["none"]},
    "worker_cls": "cpu_kernels.Worker",
    "skip_tokenizer_init": True,
}


def set_environment():
    """Call it before vLLM or PyTorch is imported."""
    defaults = {
        "DO_NOT_TRACK": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_LOGGING_LEVEL": "WARNING",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_TARGET_DEVICE": "cpu",
    }
    os.environ.update(defaults | dict(os.environ))


def import_vllm():
    """Imports most of what an engine needs, and spares it a subprocess that inspects the model."""
    import compressed_tensors  # noqa: F401
    import cpu_kernels  # noqa: F401
    from vllm import LLM, ModelRegistry  # noqa: F401
    from vllm.model_executor.models.llama import LlamaForCausalLM

    ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)
    gc.freeze()  # an engine collects garbage five times as it starts


def connector(store, **extra):
    """The value of `--kv-transfer-config`."""
    return {
        "kv_connector": "TenureConnector",
        "kv_connector_module_path": "tenure.connectors.vllm",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"store": store, **extra} if store else extra,
    }


class Engine:
    def __init__(self, **settings):
        self._pipe, other_end = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        self._process = fork.Process(target=_serve, args=(other_end, SETTINGS | settings))
        self._process.start()
        other_end.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process.is_alive():
            self._pipe.send(None)
        self._process.join()

    def call(self, function, *arguments):
        """Calls the function on the engine's `LLM`."""
        self._pipe.send((function, arguments))
        result, error = self._pipe.recv()
        assert error is None, error
        return result

    def generate(self, prompt, count=4):
        """The tokens, and how many of the prompt's came from a cache."""
        return self.call(generate, prompt, count)

    def forget(self):
        """Empties vLLM's own prefix cache."""
        assert self.call(_reset)


@contextlib.contextmanager
def serving(arguments):
    """Runs the command `vllm` on port 8000 of loopback. Its engine is a process of its own."""
    flags = ["--host=127.0.0.1", "--enforce-eager"]
    for name, value in SETTINGS.items():
        if name not in ("model", "enforce_eager", "skip_tokenizer_init"):
            flags.append(f"--{name}={value if isinstance(value, str) else json.dumps(value)}")
    process = multiprocessing.get_context("fork").Process(target=_main, args=[arguments + flags])
    process.start()
    try:
        while not _is_healthy():
            process.join(0.1)
            assert process.is_alive(), "vLLM did not start"
        yield
    finally:
        process.terminate()
        process.join()


def get(path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", 8000)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


def _is_healthy():
    try:
        return get("/health") == ""
    except OSError:
        return False


def _main(arguments):
    from vllm.entrypoints.cli.main import main

    sys.argv = ["vllm", *arguments]
    main()


def generate(llm, prompt, count):
    from vllm import SamplingParams

    sampling = SamplingParams(temperature=0, max_tokens=count, ignore_eos=True, detokenize=False)
    (output,) = llm.generate({"prompt_token_ids": prompt}, sampling, use_tqdm=False)
    return list(output.outputs[0].token_ids), output.num_cached_tokens


def _reset(llm):
    return llm.reset_prefix_cache()


def _serve(pipe, settings):
    from vllm import LLM

    llm = LLM(**settings)
    for function, arguments in iter(pipe.recv, None):
        try:
            pipe.send((function(llm, *arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))
    llm.llm_engine.engine_core.shutdown()
