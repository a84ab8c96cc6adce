"""hotloop's metrics in Keras 3, on its torch and JAX back ends. docs/frameworks.md describes their use."""

from hotloop.integrations.keras.metric import KerasMetric

__all__ = ["KerasMetric"]
