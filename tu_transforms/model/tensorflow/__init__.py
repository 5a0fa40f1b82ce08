"""The runtime for SavedModels and Keras files. Nothing else imports TensorFlow."""
