-- Temporal and the journal each get a role, and neither can connect to the other's data.
\getenv temporal_password TEMPORAL_DB_PASSWORD
\getenv journal_password JOURNAL_PASSWORD

CREATE ROLE temporal LOGIN PASSWORD :'temporal_password';
CREATE ROLE journal LOGIN PASSWORD :'journal_password';

CREATE DATABASE temporal OWNER temporal;
CREATE DATABASE temporal_visibility OWNER temporal;
CREATE DATABASE jingwei OWNER journal;
REVOKE CONNECT ON DATABASE temporal, temporal_visibility, jingwei FROM PUBLIC;
