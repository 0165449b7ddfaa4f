"""Arrays in device memory: other libraries' as inputs, and ours as results."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gradpipe.cuda.device import Device

DLPACK_CPU, DLPACK_CUDA, DLPACK_MANAGED = 1, 2, 13
LEGACY_STREAM = 1


class DeviceArray:
    """A row-major array on the GPU, whose memory lasts as long as it does.

    `torch.from_dlpack`, `jax.numpy.from_dlpack` and `cupy.asarray` share it; `numpy.asarray` copies it to the host.
    """

    def __init__(self, device: Device, address: int, shape: tuple[int, ...], dtype: DTypeLike, owner: object = None):
        self._device, self._address, self._owner = device, address, owner
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.ndim, self.size, self.itemsize = len(shape), prod(shape), self.dtype.itemsize

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        if prod(shape) != self.size:
            raise ValueError(f"An array of shape {self.shape} can't take the shape {shape}.")
        return DeviceArray(self._device, self._address, shape, self.dtype, self)

    def view(self, dtype: DTypeLike) -> "DeviceArray":
        """The same bytes as another type, which changes the last extent as in NumPy."""
        last = self.shape[-1] * self.itemsize // np.dtype(dtype).itemsize
        return DeviceArray(self._device, self._address, (*self.shape[:-1], last), dtype, self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("An array on the GPU can't be viewed on the host without a copy.")
        array = np.empty(self.shape, self.dtype)
        if array.size:
            with self._device.current():
                self._device.download(array, self._address)
        return array if dtype is None else array.astype(dtype, copy=False)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """No stream: a run has finished by the time that it returns."""
        data = (self._address if self.size else 0), False
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": data, "strides": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, 0

    def __dlpack__(self, *, dl_device: tuple[int, int] | None = None, copy: bool | None = None, **options: Any) -> Any:
        """It is shared with a consumer on its own device, and copied for one on the host."""
        if dl_device and dl_device[0] == DLPACK_CPU:
            if copy is False:
                raise BufferError("An array on the GPU can't be given to the host without a copy.")
            return np.asarray(self).__dlpack__(max_version=options.get("max_version"))
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("This array can be shared on its own GPU, or copied to the host.")
        from cuda.core.utils import StridedMemoryView  # It refuses any dl_device, even the array's own.

        with self._device.current():
            return StridedMemoryView.from_cuda_array_interface(self, stream_ptr=-1).__dlpack__(**options)


def address_of(array: DeviceArray) -> int:
    return array._address


def adopted(value: Any, device: Device) -> Any:
    """A value in device memory as a `DeviceArray`, or as a copy on the host if it isn't dense. Others are left alone.

    DLPack comes first, because it makes the array's library order its own stream before ours.
    """
    if isinstance(value, np.ndarray | DeviceArray):
        return value
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_MANAGED):
        from cuda.core.utils import StridedMemoryView

        with device.current():
            view = StridedMemoryView.from_dlpack(value, stream_ptr=LEGACY_STREAM)
        strides = view.strides and tuple(stride * view.dtype.itemsize for stride in view.strides)
        return viewed(DeviceArray(device, view.ptr, view.shape, view.dtype, view), strides, None)
    if interface := getattr(value, "__cuda_array_interface__", None):
        if interface.get("mask") is not None:
            raise ValueError("it has a mask")
        array = DeviceArray(device, interface["data"][0], tuple(interface["shape"]), interface["typestr"], value)
        return viewed(array, interface.get("strides"), interface.get("stream"))
    return value


def viewed(array: DeviceArray, strides: tuple[int, ...] | None, stream: int | None) -> DeviceArray | NDArray[Any]:
    """`array` describes memory that has these strides, in bytes."""
    if not array.size:
        return array
    device, address = array._device, array._address
    dense = tuple(prod(array.shape[axis + 1 :]) * array.itemsize for axis in range(array.ndim))
    axes = list(zip(array.shape, strides or dense, dense, strict=True))
    low, high = (sum(side(0, (extent - 1) * stride) for extent, stride, _ in axes) for side in (min, max))
    size = high - low + array.itemsize
    with device.current():
        if not device.admit(address + low, size, stream):
            raise ValueError("it is not in the memory of the first visible GPU")
    if address % array.itemsize == 0 and all(stride == due for extent, stride, due in axes if extent > 1):
        return array
    span = np.asarray(DeviceArray(device, address + low, (size,), np.uint8))
    return np.ndarray(array.shape, array.dtype, span, -low, strides)
