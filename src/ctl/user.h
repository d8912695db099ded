/* user.h: which system user outboxctl runs as. Peer authentication goes by it. */
#pragma once

#include "ctl/command.h"

#define SERVICE_USER "outboxd"

/* The user that the daemon is taken to be: the service's if root asks and there is one, else the caller.
 * NULL if that has no name. Ask before changing user. */
char *user_of_relay(void);

/* For good. Only root can become someone else. Password files that the new user could not read are read
 * first. */
bool user_become(struct ctl *ctl, const char *name, struct error *error);

/* Whether systemd hands the service this password file, as a credential. */
bool user_is_given_file(const char *name);

/* Wipes the passwords that user_become() has read. */
void user_forget_secrets(struct ctl *ctl);

/* Does nothing unless root asks and the service's user exists. */
bool user_become_service(struct ctl *ctl, struct error *error);
