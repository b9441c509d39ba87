"""Reading, windowing, forecasting and scoring time series. Nothing here imports Keras."""
