"""`talkwire bench`: puts a server under load and times it as a listener would."""
