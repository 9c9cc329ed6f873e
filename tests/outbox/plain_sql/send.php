<?php
// Sends with PDO, leaving its character set at the default: php send.php URL PAYLOAD

[, $url, $payload] = $argv;
if (str_starts_with($url, 'sqlite')) {
    $db = new PDO('sqlite:' . substr($url, strlen('sqlite:///')));
} else {
    $parts = parse_url($url);
    $driver = $parts['scheme'] === 'mysql' ? 'mysql' : 'pgsql';
    $name = ltrim($parts['path'], '/');
    $db = new PDO("$driver:host={$parts['host']};port={$parts['port']};dbname=$name", $parts['user'], $parts['pass'] ?? '');
}

$insert = $db->prepare("INSERT INTO leasebus_outbox (queue, envelope) VALUES ('orders', ?)");
$send = fn (string $id) => $insert->execute(["{\"name\": \"a\", \"operation_id\": \"$id\", \"payload\": $payload}"]);

$db->beginTransaction();
$send('rolled back');
$db->rollBack();

$db->beginTransaction();
$send('first');
$db->exec('SAVEPOINT part');
$send('rolled back to a savepoint');
$db->exec('ROLLBACK TO SAVEPOINT part');
$send('last');
$db->commit();
