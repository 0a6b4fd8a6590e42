"""HTTP/1.1 connections to the API server. A general client costs three times the CPU for each binding."""
