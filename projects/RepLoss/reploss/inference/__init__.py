"""Using a trained detector."""

from reploss.inference.predict_files import predict_files
from reploss.inference.predictor import Prediction, Predictor

__all__ = ["Prediction", "Predictor", "predict_files"]
