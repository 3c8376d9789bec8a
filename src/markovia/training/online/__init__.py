"""Online EM: a learner, and the running statistics that it keeps."""
