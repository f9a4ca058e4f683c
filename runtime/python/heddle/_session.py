"""A loaded program."""

import operator
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from heddle import _native
from heddle._dlpack import Borrowed, DeviceArray
from heddle._errors import InputError, RunError
from heddle._ports import Array, Port, Shape, key_of
from heddle._values import bind_new_array, read_widened, take_input

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")

# Copying a smaller output is quicker than giving it a place of its own.
LEAST_BYTES_IN_PLACE = 1 << 18

process = os.getpid()


def note_fork() -> None:
    global process
    process = os.getpid()


os.register_at_fork(after_in_child=note_fork)


class Session:
    """A program on a device, as `heddle.load` makes it. Threads that share one take turns, and it ends at a fork."""

    def __init__(self, handle: "_native.Handle") -> None:
        self._handle: _native.Handle | None = handle
        self._process = process
        self._lock = threading.RLock()
        self._is_busy = False
        self._inputs = {port.name: port for port in map(Port, _native.inputs(handle))}
        self._outputs = {port.name: port for port in map(Port, _native.outputs(handle))}
        self._gpu, self._stream = _native.gpu(handle)
        self._needed = dict(self._inputs)  # Those that are not carried.
        # The runtime reads an input where it lies, so a carried one is held here until a step has read it.
        self._held: dict[str, object] = {}
        self._in_place = [
            port
            for port in self._outputs.values()
            if port.is_fixed and port.is_plain and port.most * port.numpy.itemsize >= LEAST_BYTES_IN_PLACE
        ]
        if self._in_place and not self._writes_host_memory(handle):
            self._in_place = []

    def _writes_host_memory(self, handle: "_native.Handle") -> bool:
        try:
            _native.bind_device_output(handle, self._in_place[0].key, 0, 0)
        except InputError:  # The program is for several devices.
            return False
        return self._stream == 0

    @property
    def inputs(self) -> dict[str, str]:
        """Each input's type, such as "i64[batch,tokens]", by name and in the graph's order."""
        return {name: port.text for name, port in self._inputs.items()}

    @property
    def outputs(self) -> dict[str, str]:
        """Each output's type, by name and in the graph's order."""
        return {name: port.text for name, port in self._outputs.items()}

    def run(self, inputs: Mapping[str, Any] | None = None, outputs: Iterable[str] | None = None) -> dict[str, Any]:
        """Runs one step, and returns the outputs that `outputs` names, or all of them.

        `inputs` has a value for each input that is not carried: anything with DLPack or the buffer protocol, in any
        strides. The results are `DeviceArray`s if an input is on the GPU, else NumPy arrays. They are the caller's,
        and later steps don't change them. Other threads run meanwhile, and Ctrl-C stops the step.
        """
        return self._alone(self._run, {} if inputs is None else inputs, outputs)

    def carry(self, output: str, input: str) -> None:
        """From now on, each step's `output` is the next one's `input`, without leaving the device.

        A * stands for the same text in both, as in carry("present.*", "past_key_values.*"). The input starts as zeros,
        with each free dim at its lowest, and a value that `run` gets for it replaces the carried one.
        """
        self._alone(self._carry, output, input)

    def reset(self) -> None:
        """Carried inputs start anew. Variables keep their values."""
        self._alone(self._reset)

    def set_seed(self, seed: int) -> None:
        """Sets the seed of random ops, which is 0 at first."""
        if not 0 <= seed < 2**64:
            raise InputError(f"expected a seed from 0 to 2**64 - 1, found {seed}")
        self._alone(_native.set_seed, operator.index(seed))

    def save_state(self, path: PathLike) -> None:
        """Writes the variables, the carried values, the count of steps and the seed, as --save-state does."""
        self._alone(_native.save_state, os.fsencode(path))

    def load_state(self, path: PathLike) -> None:
        """Goes on from a saved state, as --load-state does. Call `carry` first if it has carried values."""
        self._alone(self._load_state, os.fsencode(path))

    def close(self) -> None:
        """Frees the program's memory now, and not when the session is collected. Its results stay valid."""
        if self._process != process:
            return
        with self._lock:
            handle, self._handle = self._handle, None
            # A signal's handler may close it during a step, which then holds the last reference.
            if handle is not None and not self._is_busy:
                _native.free(handle)
                self._held.clear()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a session can't be copied or pickled; load another, which shares the weights")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _alone(self, work: Callable[..., Result], *arguments: Any) -> Result:
        # The lock may have been held at the fork.
        if self._process != process:
            raise RunError("the session was loaded before this process forked; load one here")
        with self._lock:
            if self._handle is None:
                raise InputError("the session is closed")
            if self._is_busy:
                raise RunError("the session was called from within one of its own calls")
            try:
                self._is_busy = True
                return work(self._handle, *arguments)
            finally:
                self._is_busy = False

    def _run(self, handle: "_native.Handle", inputs: Mapping[str, Any], names: Iterable[str] | None) -> dict[str, Any]:
        wanted = self._outputs if names is None else self._find_outputs(handle, names)
        values, is_on_gpu = self._bind(handle, inputs)
        results = self._place_outputs(handle, wanted) if self._in_place else {}
        _native.step(handle)
        del values
        self._held.clear()

        for name, port in wanted.items():
            if results.get(name) is not None:
                continue
            shape = port.shape if port.is_fixed else _native.output_shape(handle, port.key, len(port.shape))
            if is_on_gpu and port.dtype.dlpack:
                results[name] = DeviceArray(_native.keep_output(handle, port.key), self._gpu, port.dtype, shape)
                continue
            results[name] = array = np.empty(shape, port.numpy)
            if port.is_plain:
                _native.read_output(handle, port.key, array)
            else:
                read_widened(handle, port, array)
        return results

    def _find_outputs(self, handle: "_native.Handle", names: Iterable[str]) -> dict[str, Port]:
        wanted = {}
        for name in [names] if isinstance(names, str) else names:
            if name not in self._outputs:
                _native.output_shape(handle, key_of(name), 0)  # It refuses the name, and suggests another.
            wanted[name] = self._outputs[name]
        return wanted

    def _bind(self, handle: "_native.Handle", inputs: Mapping[str, Any]) -> tuple[list[object], bool]:
        """Returns what must live through the step, and whether any of it is on the GPU."""
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise InputError(f"expected a dict from the inputs' names to arrays, found a {type(inputs).__name__}")
        values: list[object] = []
        carried = []
        is_on_gpu = False
        data: Array | Borrowed
        for name, value in inputs.items():
            port = self._inputs.get(name)
            if port is None:
                _native.unbind_input(handle, key_of(name))  # It refuses the name, and suggests another.
                raise InputError(f"the program has no input {name!r}")
            if type(value) is np.ndarray and value.dtype is port.numpy and port.is_plain and value.size <= port.most:
                shape, data = value.shape, np.asarray(value, order="C")
            else:
                shape, data = take_input(port, value, self._gpu, self._stream)
                is_on_gpu |= isinstance(data, Borrowed)
            if name in self._needed:
                values.append(data)
                bind(handle, port, shape, data)
            else:
                carried.append((port, shape, data))
        if len(values) != len(self._needed):
            raise InputError(f"the input {next(name for name in self._needed if name not in inputs)!r} has no value")
        if carried:  # Binding these loses the carried values, which a refused call must keep.
            _native.check_shapes(handle, tuple((port.key, shape) for port, shape, _ in carried))
        for port, shape, data in carried:
            self._held[port.name] = (data, self._held.get(port.name))  # The earlier value stays if this is refused.
            bind(handle, port, shape, data)
            self._held[port.name] = data
        return values, is_on_gpu

    def _place_outputs(self, handle: "_native.Handle", wanted: dict[str, Port]) -> dict[str, Any]:
        """Every step needs this first, since the earlier arrays may be gone. Ctrl-C could cut short any clean-up."""
        results: dict[str, Any] = dict.fromkeys(wanted)
        for port in self._in_place:
            if port.name in wanted:
                results[port.name] = bind_new_array(handle, port)
            else:
                _native.bind_device_output(handle, port.key, 0, 0)
        return results

    def _carry(self, handle: "_native.Handle", output: str, input: str) -> None:
        pairs = self._pair(output, input)
        new = [self._needed[target] for _, target in pairs if target in self._needed]
        for port in new:
            _native.unbind_input(handle, port.key)
        self._place_outputs(handle, {})
        try:
            for source, target in pairs:
                _native.carry(handle, key_of(source), key_of(target))
        except InputError:
            for port in new:
                _native.drop_carry(handle, port.key)
            raise
        self._needed = {name: port for name, port in self._needed.items() if port not in new}
        self._in_place = [port for port in self._in_place if port.name not in dict(pairs)]

    def _load_state(self, handle: "_native.Handle", path: bytes) -> None:
        for name in self._held:  # They are of a call that failed.
            _native.unbind_input(handle, self._inputs[name].key)
        self._held.clear()
        _native.load_state(handle, path)

    def _pair(self, output: str, input: str) -> list[tuple[str, str]]:
        """What the patterns match. If that is nothing, it is a pair for the runtime to refuse."""
        if key_of(output).count(b"*") != key_of(input).count(b"*"):
            raise InputError(f"expected a * on both sides or on neither, found {output!r} and {input!r}")
        pattern = re.compile("(.*?)".join(map(re.escape, output.split("*"))), re.DOTALL)
        pairs = [
            (name, "".join(part + text for part, text in zip(input.split("*"), (*match.groups(), ""))))
            for name in self._outputs
            if (match := pattern.fullmatch(name))
        ]
        return [pair for pair in pairs if pair[1] in self._inputs] or pairs[:1] or [(output, input)]

    def _reset(self, handle: "_native.Handle") -> None:
        for port in self._inputs.values():
            _native.unbind_input(handle, port.key)
        self._held.clear()


def bind(handle: "_native.Handle", port: Port, shape: Shape, data: Array | Borrowed) -> None:
    if isinstance(data, Borrowed):
        _native.bind_device_input(handle, port.key, shape, data.strides, data.address, data.extent())
    else:
        _native.bind_input(handle, port.key, shape, data)
