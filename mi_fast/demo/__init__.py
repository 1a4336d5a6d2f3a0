"""The whole job on generated scenes of coloured shapes."""
