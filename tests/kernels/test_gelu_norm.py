import torch

from mi_fast.kernels import backend, cases
from tests.kernels.helpers import assert_reference_matches, each_case, naive_layer_norm


@each_case("gelu_norm")
def test_reference_matches_the_formula(case):
    def naive(x, x_bias, weight, bias):
        z = x + x_bias
        return naive_layer_norm(z * (1 + torch.erf(z / 2**0.5)) / 2, weight, bias)

    assert_reference_matches(case, naive)


def test_kernel_saves_only_its_input_and_statistics(device):
    case = cases.gelu_norm_case(7, 48)
    inputs = case.inputs(device, torch.float32)
    with backend.use("triton"):
        (out,) = case.outputs(inputs)
    given = {tensor.data_ptr() for tensor in inputs}
    assert [saved.shape for saved in out.grad_fn.saved_tensors if saved.data_ptr() not in given] == [(7, 2)]
