"""Using a detector. Detectron2 and the extras are imported only by the calls that need them."""

from reploss.inference.predict_files import predict_files
from reploss.inference.prediction import Prediction
from reploss.inference.predictor import Predictor

__all__ = ["Prediction", "Predictor", "predict_files"]
