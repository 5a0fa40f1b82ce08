"""From a saved model to its layers and their inputs. The only importer of TensorFlow."""
