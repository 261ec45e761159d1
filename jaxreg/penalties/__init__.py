"""What ``penalty=`` takes. docs/penalties.md helps to choose."""

from jaxreg.penalties.function import Function
from jaxreg.penalties.fused import Fused, differences
from jaxreg.penalties.groups import Group, MultiTask, SparseGroup
from jaxreg.penalties.lq import Lq
from jaxreg.penalties.mcp import MCP
from jaxreg.penalties.quadratic import Quadratic
from jaxreg.penalties.scad import SCAD
from jaxreg.penalties.separable import Separable
from jaxreg.publishing import publish

__all__ = [
    "MCP",
    "SCAD",
    "Function",
    "Fused",
    "Group",
    "Lq",
    "MultiTask",
    "Quadratic",
    "Separable",
    "SparseGroup",
    "differences",
]

publish(__name__)
