"""Trainers with the methods of Detectron2's ``DefaultTrainer``."""
