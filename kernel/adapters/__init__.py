"""An agent from another framework, as an agent of the kernel. Each framework is imported on first use.

Every attempt runs the framework's own loop from the start. A `Recorder` makes each model reply a step and
each tool a call, so what has finished is given back instead of being done again. `past` rebuilds earlier
turns from the same steps and calls. A framework's module only translates between those and its own types.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..core.errors import MissingExtra

__all__ = ["from_langchain", "from_openai_agents", "from_pydantic_ai"]

if TYPE_CHECKING:
    from .langchain import from_langchain
    from .openai_agents import from_openai_agents
    from .pydantic_ai import from_pydantic_ai
else:
    _PACKAGES = {
        "from_langchain": "langchain",
        "from_openai_agents": "agents",
        "from_pydantic_ai": "pydantic_ai",
    }

    def __getattr__(name: str) -> object:
        if name not in _PACKAGES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = name.removeprefix("from_")
        if find_spec(_PACKAGES[name]) is None:
            raise MissingExtra.named(module.replace("_", "-"))
        return getattr(import_module(f".{module}", __name__), name)
