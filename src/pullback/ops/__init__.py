"""Every dense primitive, in folders by subject, beside the public functions built on it."""
