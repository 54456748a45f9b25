#include "verdict/author.hpp"

#include <algorithm>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace tenure::verdict {
namespace {

// Each list is of words between spaces.
constexpr std::string_view native_extensions =
    " c cc cpp cxx cu cuh h hh hpp hxx inc inl ipp tcc s o so dll dylib ";
constexpr std::string_view frameworks = " torch numpy cupy rmm torch_npu functorch triton tenure ";

// The profiler cuts `sys.path` off its names, so these have to be known by name.
constexpr std::string_view well_known_packages =
    " accelerate apex datasets deepspeed diffusers einops fairscale flash_attn ipykernel IPython "
    "lightning megatron peft pytorch_lightning sglang timm torchaudio torchrec torchvision "
    "transformer_engine transformers tqdm trl vllm xformers ";
constexpr std::string_view standard_modules =
    " asyncio bdb.py collections concurrent contextlib.py copy.py cProfile.py functools.py "
    "importlib multiprocessing pdb.py pickle.py runpy.py threading.py typing.py unittest ";
constexpr std::string_view torch_folders =
    " amp autograd cuda distributed functional.py fx jit nn optim overrides.py profiler "
    "serialization.py storage.py utils ";

bool is_among(std::string_view word, std::string_view words) {
  return words.find(" " + std::string(word) + " ") != std::string_view::npos;
}

bool has_part(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The name that follows the last `folder`, or nothing.
std::string_view name_after(std::string_view path, std::string_view folder) {
  const std::size_t at = path.rfind(folder);
  path = at == std::string_view::npos ? "" : path.substr(at + folder.size());
  return path.substr(0, path.find('/'));
}

// With a slash in front, and no backslashes.
std::string path_of(const trace::Frame& frame) {
  std::string path = "/" + frame.file;
  std::replace(path.begin(), path.end(), '\\', '/');
  return path;
}

bool is_native(const trace::Frame& frame, std::string_view name) {
  if (frame.file.empty() || frame.file == "??" || frame.file == "<unknown>") {
    return true;
  }
  const bool compiled_name = frame.line == 0 && has_part(frame.function, "::");
  return compiled_name || has_part(name, ".so.") || has_part(frame.file, "/include/c++/") ||
         is_among(to_lower(name_after(name, ".")), native_extensions);
}

bool is_generated(const trace::Frame& frame, std::string_view path, std::string_view name) {
  for (const std::string_view prefix : {"<frozen ", "<eval_with_key>", "<built-in", "<@beartype",
                                        "<__array_function__", "<attrs ", "<decorator-gen"}) {
    if (frame.file.starts_with(prefix)) {
      return true;
    }
  }
  // Inductor names its files by a "c" and 51 digits of base 32.
  const bool hashed = name.size() == 55 && name.front() == 'c' &&
                      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz234567") == 52;
  const bool of_dataclass = frame.file == "<string>" && frame.function == "__init__";
  return hashed || of_dataclass || has_part(path, "/torchinductor_");
}

bool is_standard(std::string_view path, std::string_view name) {
  const bool launcher = name_after(path, "/bin/") == name && !has_part(name, ".");
  const bool on_windows = has_part(path, "/Lib/") && path.size() > 2 && path[2] == ':';
  return launcher || on_windows || has_part(path, "/lib/python") || has_part(path, "/lib64/python");
}

}  // namespace

Author author_of(const trace::Frame& frame) {
  const std::string path = path_of(frame);
  const std::string_view name = name_after(path, "/");
  if (is_native(frame, name)) {
    return Author::native;
  }
  if (is_generated(frame, path, name)) {
    return Author::runtime;
  }
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const std::string_view package = name_after(path, folder); !package.empty()) {
      return is_among(package, frameworks) ? Author::framework : Author::package;
    }
  }
  const std::string_view top = std::string_view(path).substr(1, path.find('/', 1) - 1);
  const std::string_view in_torch = name_after(path, "/torch/");  // of a build from source
  if (is_among(top, frameworks) || is_among(in_torch, torch_folders) || in_torch.starts_with('_')) {
    return Author::framework;
  }
  if (is_among(top, standard_modules) || is_standard(path, name)) {
    return Author::runtime;
  }
  return is_among(top, well_known_packages) ? Author::package : Author::user;
}

bool may_be_own_native(const trace::Frame& frame) {
  const std::string_view name =
      std::string_view(frame.function).substr(0, frame.function.find('('));
  const auto in_name = [&](std::string_view part) { return has_part(name, part); };
  return frame.line != 0 && !frame.file.empty() && frame.file != "??" &&
         !frame.file.starts_with("/usr/include/") && !name.starts_with('_') &&
         !name.starts_with("at::") && !name.starts_with("std::") && !name.starts_with("clone") &&
         name != "start_thread" && !in_name(" at::") && !in_name("c10::") && !in_name("torch::");
}

bool runs_backward(const trace::Frame& frame) {
  return frame.function.starts_with("torch::autograd::Engine::") ||
         frame.function.starts_with("autograd::engine::");
}

bool trains(const trace::Frame& frame) {
  return runs_backward(frame) || frame.function == "backward" ||
         has_part(path_of(frame), "/torch/optim/");
}

bool lies_within_a_step(const trace::Frame& frame) {
  const std::string& name = frame.function;
  if (name == "forward") {
    return author_of(frame) != Author::framework;  // whose wrappers call a whole model from a line
  }
  return is_among(name, " __init__ _apply from_pretrained load_state_dict deepcopy ") ||
         trains(frame);
}

}  // namespace tenure::verdict
