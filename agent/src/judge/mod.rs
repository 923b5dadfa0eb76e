//! A model that may spare a person a question.
