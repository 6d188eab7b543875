import logging

from tests.moved import assert_agree, random, torch

UNARY = """digamma entr erfc erfcx erfinv i0 i0e i1 i1e log_ndtr ndtri bessel_j0 bessel_j1 bessel_y0
    bessel_y1 modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1
    scaled_modified_bessel_k0 scaled_modified_bessel_k1"""


def test_special_functions_have_rules(caplog):
    def program(x):
        unary = [getattr(torch.special, name)(x) for name in UNARY.split()]
        binary = torch.igamma, torch.igammac, torch.xlogy, torch.special.xlog1py
        return [*unary, *(each(x, x * 3) for each in binary), x.polygamma(1), torch.xlogy(0, x)]

    with caplog.at_level(logging.INFO, "lazy"):
        assert_agree(program, random(9).sigmoid())
    assert "has no rule" not in caplog.text
