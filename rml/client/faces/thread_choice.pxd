from rml.client.core.operation cimport Operation
from rml.client.faces cimport sleeping
from rml.client.faces.waiter cimport Choice
