<?php

// php producer.php QUEUE OPERATION_ID PAYLOAD

declare(strict_types=1);

use Leasebus\ApiException;
use Leasebus\Model\Envelope;

require __DIR__ . '/client.php';

[, $queue, $operationId, $payload] = $argv;

$envelope = new Envelope([
    'name' => 'shop.order.charge',
    'operation_id' => $operationId,
    'payload' => json_decode($payload, flags: JSON_THROW_ON_ERROR),
]);
try {
    $sent = repeat(fn () => $messages->send($queue, $envelope), seconds: 30);
} catch (ApiException $error) {
    $problem = problem($error) ?? throw $error;
    fwrite(STDERR, "$problem->code: $problem->detail\n");
    exit(1);
}
echo $sent->getDuplicate() ? 'duplicate' : 'sent', " {$sent->getOperationId()}\n";
